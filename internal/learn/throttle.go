package learn

import "time"

// UntilDone is the wait of a call that can go only when another has ended.
const UntilDone time.Duration = 1<<63 - 1

// Throttle learns a limit that no header states, from refusals alone. It holds nobody back until they are
// dense, or state a pause. The zero value is ready to use.
type Throttle struct {
	// NoCap keeps it to a rate.
	NoCap bool

	clock
	sent, refused      int64
	believed           int64 // refusals that were taken for a limit's
	roundEnd           int64 // the last call that was sent before the last slowing down
	inFlight           int
	admits             bool    // the server is known to admit some calls
	usedAt             seconds // the last refusal, or the last call that was held back
	awayFor, awayUntil seconds // see respite
	limit
}

// limit is what a Throttle has inferred, and may have to forget.
type limit struct {
	run       run
	pacer     pacer
	cap       inFlightCap
	chance    chance
	easing    bool // the pacer only lets out the calls that one pause has held
	restraint restraint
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
	return t.pacer.on && !t.cap.on && !t.hopeless() && (queued || !t.easing) && t.sent >= t.restraint.free.to
}

// Wait is how long to wait before asking again, or 0 if a call may go.
func (t *Throttle) Wait(at time.Time, queued bool) time.Duration {
	switch now := t.now(at); {
	case t.cap.on && t.inFlight >= t.cap.room():
		return UntilDone
	case t.paces(queued) && !t.chance.bursting(t.sent, now, &t.pacer):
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
	if t.pacer.on && t.chance.bursting(t.sent, now, &t.pacer) {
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
	if k.sent > t.run.from.sent {
		t.run.passed++
	}
	if t.restraint.pass(k) {
		t.lift(now)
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

// Widen records that calls which were not paced now will be. The rate was measured without them, so slow start
// finds it again.
func (t *Throttle) Widen(at time.Time) {
	if now := t.now(at); t.pacer.cycle > 0 {
		t.start(now, t.pacer.estimate)
	}
}

// Refuse records an answer that is Refused or Unavailable, for no reason that a count gives. admits says
// that the server is known to admit calls like this one at times.
func (t *Throttle) Refuse(k *Ticket, a *Answer, admits bool) Verdict {
	now, pause, ambiguous := t.now(a.At), a.Pause.Seconds(), a.Outcome == Unavailable
	t.usedAt, t.admits = now, admits
	t.Done(k)
	believed := k.sent == 0 || t.refuse(k, now, pause, ambiguous)
	if !t.pacer.on && pause > 0 && !ambiguous && believed {
		t.start(now, 0)
		t.easing = true
	}
	proven := !ambiguous || t.pacer.on && !t.easing && t.sent > t.restraint.slower.to
	return Verdict{Limit: believed && proven && !t.hopeless(), Binds: believed}
}

// refuse reports whether the refusal is taken for a limit's. One that asks for a long pause always is.
func (t *Throttle) refuse(k *Ticket, now, pause seconds, ambiguous bool) (believed bool) {
	p, c, r := &t.pacer, &t.chance, &t.restraint
	sameRound := k.sent <= t.roundEnd || r.free.has(k.sent)
	if p.on && !sameRound && k.sent > c.to { // of calls sent together, any may have come last
		if !t.NoCap {
			t.cap.refuse(t.others(k))
		}
		if !t.cap.on {
			r.alternate(k.sent-t.run.to.sent, t.sent, now, p.rate(), c.testsDue > 0 || now < t.awayUntil+recent)
		}
	}
	t.refused++
	p.rtt = now - k.at
	dense := t.run.add(mark{k.sent, t.refused, k.at, 0})
	switch testsDue := c.testsDue; {
	case now < t.awayUntil:
		return pause > longestBackoff
	case !p.on || t.easing:
		t.begin(now, dense || t.easing && !sameRound && !ambiguous, ambiguous)
	case sameRound:
		t.believed++
		p.extendRound(mark{k.sent, t.believed, k.at, k.idle}, now, pause)
	case r.slower.has(k.sent):
		if r.refuse() {
			t.lift(now)
		}
	case t.cap.on || p.backoff > 0 || pause > longestBackoff || !c.needsTest(p.estimate) || c.try(k.sent, t.sent, now, dense, p):
		t.slowDown(k, now, pause)
		if ambiguous && p.backoff > 0 && t.believed-p.last.refused > enough {
			t.limit = limit{} // an outage
		}
	default:
		if testsDue == 0 && c.testsDue > 0 { // the fall was chance's doing, so it is undone
			if c.peak == never {
				t.start(now, p.rate())
			} else {
				p.estimate = c.peak
			}
		}
		return false
	}
	return true
}

func (t *Throttle) begin(now seconds, dense, ambiguous bool) {
	if dense && !ambiguous {
		t.start(now, 0)
	} else if dense {
		if rate, calls := t.restraint.beginSlower(t.sent, &t.run); rate > 0 {
			t.start(now, rate)
			t.pacer.cycle = calls
		}
	}
}

func (t *Throttle) slowDown(k *Ticket, now, pause seconds) {
	price := 1.0
	if t.chance.testsDue > 0 && t.pacer.climbed >= t.pacer.cycle {
		price = burst
	}
	t.believed, t.roundEnd = t.believed+max(1, t.chance.count), t.sent
	t.pacer.beginRound(mark{k.sent, t.believed, k.at, k.idle}, now, pause, price)
	if t.pacer.backoff == 0 {
		t.chance.believe(&t.pacer)
	}
}

// lift gives up a limit that has proved needless.
func (t *Throttle) lift(now seconds) {
	if now > t.awayUntil+recent {
		t.awayFor = 0
	}
	t.awayFor = min(max(respite, 4*t.awayFor), memory/2)
	t.limit, t.awayUntil = limit{}, now+t.awayFor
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
