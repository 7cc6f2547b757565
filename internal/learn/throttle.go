package learn

import "time"

// UntilDone is the wait of a call that can go only when another has ended.
const UntilDone time.Duration = 1<<63 - 1

// faultLasts is how long answers that were shown to be a fault's are not taken for a limit's again.
const faultLasts seconds = 30

// Throttle learns a limit that no header states, from refusals alone. It holds nobody back until they are
// dense, or state a pause. The zero value is ready to use.
type Throttle struct {
	// NoCap keeps it to a rate.
	NoCap bool

	clock
	sent, refused int64
	believed      int64 // refusals that were taken for a limit's
	roundEnd      int64 // the last call that was sent before the last slowing down
	inFlight      int
	admits        bool    // the server is known to admit some calls
	usedAt        seconds // the last refusal, or the last call that was held back
	faultUntil    seconds
	limit
}

// limit is what a Throttle has inferred, and may have to forget.
type limit struct {
	run     run
	pacer   pacer
	cap     inFlightCap
	chance  chance
	easing  bool  // the pacer only lets out the calls that one pause has held
	suspect trial // of whether slowing down stops answers that may be faults
}

// Ticket ties an answer to the moment at which its call was sent. The zero Ticket stands for a call that the
// Throttle did not see leave.
type Ticket struct {
	mark
	others int // in flight
	open   bool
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
	if now > t.usedAt+memory/2 {
		t.limit = limit{}
	}
	return now
}

// hopeless reports whether every call has been refused, with none left that may yet pass. Holding such calls
// back would only make them fail later.
func (t *Throttle) hopeless() bool { return !t.admits && t.inFlight == 0 && t.pacer.on }

func (t *Throttle) paces(queued bool) bool {
	return t.pacer.on && !t.cap.on && !t.hopeless() && (queued || !t.easing)
}

// Wait is how long to wait before asking again, or 0 if a call may go.
func (t *Throttle) Wait(at time.Time, queued bool) time.Duration {
	switch now := t.now(at); {
	case t.cap.on && t.inFlight >= t.cap.room():
		return UntilDone
	case t.paces(queued) && !t.chance.bursting(t.sent, now):
		return duration(t.pacer.next - now)
	}
	return 0
}

// Spend records a call that is being sent. Its ticket must come back to Done.
func (t *Throttle) Spend(at time.Time, queued bool) Ticket {
	now := t.now(at)
	if t.paces(queued) {
		t.pacer.spend(now, queued)
	}
	if t.chance.bursting(t.sent, now) {
		t.chance.whole = t.sent+1 == t.chance.to
	}
	if queued {
		t.usedAt = now
	}
	t.sent++
	t.inFlight++
	return Ticket{mark{t.sent, t.refused, now, t.pacer.idle}, t.inFlight - 1, true}
}

// Done ends a call, with its body. It does nothing the second time.
func (t *Throttle) Done(k *Ticket) {
	if k.open {
		k.open = false
		t.inFlight--
	}
}

// others is how many admitted calls were in flight as k's was sent. Those refused since were not admitted.
func (t *Throttle) others(k *Ticket) int { return max(0, k.others-int(t.refused-k.refused)) }

// Pass records a call that the server took on.
func (t *Throttle) Pass(at time.Time, k *Ticket) {
	now, p := t.now(at), &t.pacer
	if t.admits = true; k.sent == 0 {
		return
	}
	capped := t.cap.on
	if t.cap.pass(t.others(k)); capped && !t.cap.on {
		t.start(now, float64(t.inFlight)/max(now-k.at, jitter)) // Little's law
	}
	if p.backoff > 0 && k.sent > t.roundEnd {
		p.backoff, p.next = 0, min(p.next, now)
	}
}

func (t *Throttle) start(now seconds, rate float64) {
	t.pacer.start(mark{sent: t.sent, refused: t.believed, at: now}, rate)
	t.roundEnd, t.easing, t.chance.peak = t.sent, false, never // until a burst has borne it out
}

// Refuse records an answer that is Refused or Unavailable, for no reason that a count gives. admits says
// that the server is known to admit calls like this one at times.
func (t *Throttle) Refuse(k *Ticket, a *Answer, admits bool) Verdict {
	now, pause, ambiguous := t.now(a.At), a.Pause.Seconds(), a.Outcome == Unavailable
	t.usedAt, t.admits = now, admits
	t.Done(k)
	believed := k.sent == 0 || t.refuse(k, now, pause, ambiguous)
	if !t.pacer.on && pause > 0 && !ambiguous {
		t.start(now, 0)
		t.easing = true
	}
	proven := !ambiguous || t.pacer.on && !t.easing && t.sent > t.suspect.to
	return Verdict{Limit: believed && proven && !t.hopeless(), Binds: believed}
}

// refuse reports whether the refusal is taken for a limit's. One that asks for a long pause always is.
func (t *Throttle) refuse(k *Ticket, now, pause seconds, ambiguous bool) (believed bool) {
	p, c := &t.pacer, &t.chance
	sameRound := k.sent <= t.roundEnd
	if p.on && !t.NoCap && !sameRound && k.sent > c.to { // of calls sent together, any may have come last
		t.cap.refuse(t.others(k))
	}
	t.refused++
	p.rtt = now - k.at
	dense := t.run.add(mark{k.sent, t.refused, k.at, 0}, c.tolerated())
	switch {
	case !p.on && ambiguous:
		if dense && now > t.faultUntil {
			t.beginTrial(now)
		}
	case !p.on || t.easing:
		if dense || t.easing && !sameRound {
			t.start(now, 0)
		}
	case sameRound:
		t.believed++
		p.extendRound(mark{k.sent, t.believed, k.at, k.idle}, now, pause)
	case k.sent <= t.suspect.to:
		if t.suspect.refused++; t.suspect.refused > 2 {
			t.limit, t.faultUntil = limit{}, now+faultLasts
		}
	case t.cap.on || p.backoff > 0 || pause > longestBackoff || !c.doubted(p.estimate) || c.try(k.sent, t.sent, now, dense, p):
		t.slowDown(k, now, pause)
		if ambiguous && t.believed-p.last.refused > enough {
			t.limit = limit{} // an outage
		}
	default:
		if c.restart {
			c.restart = false
			t.start(now, p.rate())
		}
		return false
	}
	return true
}

// beginTrial asks whether answers that may be faults stop at half the rate that was admitted among them. It lasts
// for so many calls that a fault would spoil eight. With none admitted it is an outage: the breaker's business.
func (t *Throttle) beginTrial(now seconds) {
	from, to := t.run.from, t.run.to
	if admitted := to.admittedSince(from); admitted >= enough/2 {
		calls := 8 / max(1-admitted/float64(to.sent-from.sent), sparse)
		t.start(now, admitted/max(to.at-from.at, jitter)/2)
		t.pacer.cycle, t.suspect = calls, trial{from: t.sent, to: t.sent + int64(calls)}
	}
}

func (t *Throttle) slowDown(k *Ticket, now, pause seconds) {
	price := 1.0
	if t.chance.doubts > 0 {
		price = burst
	}
	t.believed, t.roundEnd = t.believed+max(1, t.chance.refused), t.sent
	t.pacer.beginRound(mark{k.sent, t.believed, k.at, k.idle}, now, pause, price)
	t.chance.believe(&t.pacer)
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
	case t.pacer.on && !t.easing:
		return View{Source: FromRefusals, Rate: t.pacer.rate(), Remaining: -1}
	}
	return View{Remaining: -1}
}
