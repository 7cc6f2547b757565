package learn

import "time"

// UntilDone is the wait of a call that can go only when another has ended.
const UntilDone time.Duration = 1<<63 - 1

// patience is how many times a Throttle takes a refusal at its word before it looks for another cause.
const patience = 3

// slowestRefusal bounds the round trip of a refusal. A limit refuses before any work is done, so a slower answer has
// waited for something else, and a pace that grew by such round trips would take many minutes to recover.
const slowestRefusal seconds = 3

// Throttle learns a limit that no header states, from refusals alone. It holds nobody back until they are
// dense, or state a pause. The zero value is ready to use.
type Throttle struct {
	// NoCap keeps it to a rate.
	NoCap bool

	clock
	sent, refused int64
	failed        int64 // calls that ended with neither a pass nor a refusal
	roundEnd      int64 // the last call that was sent before the last slowing down
	inFlight      int
	admits        bool    // the server is known to admit some calls
	usedAt        seconds // the last refusal, or the last call that was held back
	chance        chance
	limit
}

// limit is what a Throttle has inferred, and may have to forget.
type limit struct {
	run   run
	pacer pacer
	cap   inFlightCap
	trial trial
}

// Ticket ties an answer to the moment at which its call was sent. The zero Ticket stands for a call that the
// Throttle did not see leave.
type Ticket struct {
	mark
	others             int // in flight
	paced, heard, open bool
}

// Verdict is what a Throttle makes of a refusal.
type Verdict struct {
	// Limit says that it is a limit's, and not chance or a fault.
	Limit bool
	// Binds says that a wait which came with it should hold other calls back too.
	Binds bool
}

func (t *Throttle) now(at time.Time) seconds {
	now := t.read(at)
	// A pace that has met no limit since a finding of chance is far above the load, where a trial shows nothing.
	if t.chance.lapses(now) && t.pacer.cycle == 0 || now > t.usedAt+memory/2 {
		t.limit = limit{}
	}
	return now
}

// hopeless reports whether every call has been refused, with none left that may yet pass. Holding such calls
// back would only make them fail later. Calls that went before the first refusal are not counted in flight, so it
// takes two paced tries to tell.
func (t *Throttle) hopeless() bool { return !t.admits && t.inFlight == 0 && t.pacer.backoff.tries > 1 }

func (t *Throttle) paces() bool {
	return t.pacer.on && !t.cap.on && !t.hopeless() && t.sent >= t.trial.to
}

// Wait is how long to wait before asking again, or 0 if a call may go.
func (t *Throttle) Wait(at time.Time) time.Duration {
	switch now := t.now(at); {
	case t.cap.on && t.inFlight == t.cap.room():
		return t.cap.untilProbe(now)
	case t.cap.on && t.inFlight > t.cap.room():
		return UntilDone
	case t.paces():
		return duration(t.pacer.next - now)
	}
	return 0
}

// Spend records a call that is being sent. Its ticket must come back to Done.
func (t *Throttle) Spend(at time.Time, queued bool) Ticket {
	now := t.now(at)
	if t.pacer.rtt < slowestRefusal && t.trial.settle(t.sent, now) {
		t.passTrial(now, t.trial.ended)
	}
	paced := t.paces()
	if paced {
		t.pacer.spend(now, queued)
	}
	if paced = paced && (t.pacer.cycle > 0 || t.chance.share(now) == 0); paced {
		t.chance.countPaced()
	}
	if queued {
		t.usedAt = now
	}
	t.sent++
	t.trial.send(t.sent, now, &t.pacer)
	t.inFlight++
	return Ticket{mark: mark{t.sent, t.refused, t.failed, now, t.pacer.idleAt(now, queued)}, others: t.inFlight - 1, paced: paced, open: true}
}

// Shed records a call that was held back, and gave up. It reports whether that has shortened the wait.
func (t *Throttle) Shed(at time.Time) bool {
	t.trial.lost++
	return t.pacer.shed(t.now(at))
}

// Done ends a call, with its body. It does nothing the second time.
func (t *Throttle) Done(k *Ticket) {
	if k.open {
		k.open = false
		t.inFlight--
		if !k.heard {
			if t.failed++; k.paced {
				t.chance.failed++
			}
			if t.trial.has(k.sent) {
				t.trial.failed++
			}
		}
	}
}

// others is how many admitted calls were in flight as k's was sent. Those refused since were not admitted.
func (t *Throttle) others(k *Ticket) int { return max(0, k.others-int(t.refused-k.refused)) }

// Pass records a call that the server took on.
func (t *Throttle) Pass(at time.Time, k *Ticket) {
	now, p := t.now(at), &t.pacer
	if t.admits, k.heard = true, true; k.sent == 0 {
		return
	}
	if k.sent > t.run.from {
		t.run.passed++
	}
	p.pass(k.mark, now)
	capped := t.cap.on
	switch t.cap.pass(t.others(k)); {
	case t.trial.pass(k.mark):
		t.passTrial(now, k.at)
	case capped && !t.cap.on && !t.cap.isYoung(): // a young one was a pace all along, which is still good
		t.start(now, float64(t.inFlight)/max(now-k.at, jitter)) // Little's law
	}
}

// passTrial acts on a trial that has passed with a call sent at a given moment.
func (t *Throttle) passTrial(now, at seconds) {
	shown := t.trial.showsChance(at)
	if shown {
		t.chance.find(now, t.trial.mostByChance(t.sent))
		t.run, t.cap = run{}, inFlightCap{}
	}
	t.start(now, max(t.pacer.estimate, t.trial.rate))
	t.trial.doubted = !shown
}

// start begins slow start. No trial has yet borne the limit out, so the first refusal brings one.
func (t *Throttle) start(now seconds, rate float64) {
	m := mark{sent: t.sent, refused: t.refused, failed: t.failed, at: now}
	t.pacer.start(m, rate)
	t.roundEnd, t.trial = t.sent, trial{from: t.sent, to: t.sent, peak: never, dear: t.trial.dear}
}

// Widen records that calls which were not paced now will be. The rate was measured without them, so slow start
// finds it again. A young rate that rests on many calls is left to settle, or a group that keeps changing would raise
// it without end.
func (t *Throttle) Widen(at time.Time) {
	now, p := t.now(at), &t.pacer
	if settles := p.rounds < patience && p.last.admittedSince(p.first) >= 2*enough; p.cycle > 0 && !settles && !t.trial.isOpen() {
		t.start(now, t.pacer.estimate)
	}
}

// DropCap forgets the limit if it is a cap, so that it is learned again as a rate.
func (t *Throttle) DropCap() {
	if t.cap.on {
		t.limit = limit{}
	}
}

// Refuse records an answer that is Refused or Unavailable, for no reason that a count gives. admits says
// that the server is known to admit calls like this one at times.
func (t *Throttle) Refuse(k *Ticket, a *Answer, admits bool) Verdict {
	now, pause, ambiguous := t.now(a.At), a.Pause.Seconds(), a.Outcome == Unavailable
	fault := ambiguous && k.sent > 0 && now-k.at > slowestRefusal // such as a gateway's timeout
	t.usedAt, t.admits, k.heard = now, admits, !fault
	if t.Done(k); fault {
		return Verdict{Binds: true}
	}
	believed := k.sent == 0 || t.refuse(k, now, pause, ambiguous)
	if !t.pacer.on && pause > 0 && !ambiguous && believed {
		t.start(now, 0) // to let out the calls that the pause holds
	}
	limited := (believed || t.chance.share(now) == 0) && (!ambiguous || t.pacer.on)
	return Verdict{Limit: limited && !t.hopeless(), Binds: believed}
}

// refuse reports whether the refusal is taken for a limit's. One that asks for a long pause always is.
func (t *Throttle) refuse(k *Ticket, now, pause seconds, ambiguous bool) (believed bool) {
	p, chance, others := &t.pacer, t.chance.share(now), t.others(k)
	t.refused++
	if k.paced {
		t.chance.refused++
	}
	p.rtt = min(now-k.at, slowestRefusal)
	m := mark{k.sent, t.refused, t.failed, k.at, k.idle}
	switch dense := t.run.add(k.sent, chance); {
	case p.on && k.sent <= t.roundEnd:
		p.extendRound(m, now, pause, chance)
		if !t.trial.has(k.sent) {
			break
		}
		if pause <= longestBackoff {
			believed = t.trial.refuse(t.sent, p.rate())
			t.roundEnd = t.trial.to
			return believed
		}
		// A long pause bears the limit out, and may be the price of the trial itself.
		t.roundEnd, t.trial = t.sent, trial{stood: t.trial.stood + 1}
	case chance > 0 && !dense && pause <= longestBackoff:
		return false
	case !p.on:
		// What may be a fault is paced only if calls pass among it. An outage is the breaker's business.
		if dense && (!ambiguous || t.run.passed > 1) {
			t.start(now, 0)
		}
	default:
		if !t.NoCap && !t.trial.isOpen() {
			t.cap.refuse(others, m.passedSince(p.last), now)
		}
		// The round spends half of the evidence, and makes chance half as credible.
		t.roundEnd, t.run.score, t.chance.found = t.sent, t.run.score/2, t.chance.found/2
		p.beginRound(m, t.sent, now, pause, chance)
		if ambiguous && p.backoff.tries > patience && now-p.last.at > longestBackoff/2 {
			t.limit = limit{} // an outage
		} else if t.trial.isDue(p, t.chance.isFutile()) && t.mayTry(pause) {
			t.trial.begin(k.at, t.sent, t.chance, p)
			t.roundEnd = t.trial.to
			return false
		}
	}
	return true
}

// mayTry reports whether a trial may follow a refusal. It would flout a stated pause, so the first few are obeyed.
func (t *Throttle) mayTry(pause seconds) bool {
	return !t.cap.on && !t.trial.isOpen() && (pause == 0 || pause <= longestBackoff && t.pacer.rounds >= patience && !t.pacer.backsOff())
}

// InFlight counts the calls that have a ticket and are not done.
func (t *Throttle) InFlight() int { return t.inFlight }

// Likely estimates the wait of a call behind ahead others.
func (t *Throttle) Likely(at time.Time, ahead float64) time.Duration {
	if now := t.now(at); t.pacer.on {
		return duration(t.pacer.next - now + ahead/t.pacer.rate())
	}
	return 0
}

// Idle reports whether forgetting the Throttle would lose nothing.
func (t *Throttle) Idle(at time.Time) bool {
	return t.inFlight == 0 && t.now(at) > t.usedAt+longestBackoff && !t.pacer.on // refusals may yet turn out dense
}

// View describes the limit.
func (t *Throttle) View(at time.Time) View {
	switch t.now(at); {
	case t.cap.on:
		return View{Source: FromConcurrency, Cap: t.cap.size, Remaining: float64(max(0, t.cap.size-t.inFlight))}
	case t.pacer.on:
		return View{Source: FromRefusals, Rate: t.pacer.rate(), Remaining: -1}
	}
	return View{Remaining: -1}
}
