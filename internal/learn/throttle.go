package learn

import (
	"math"
	"time"
)

// UntilDone is the wait of a call that can go only when another has ended.
const UntilDone time.Duration = 1<<63 - 1

// Throttle learns a limit that no header states, from refusals alone. It holds nobody back until they are
// dense. The zero value is ready to use.
type Throttle struct {
	// NoCap keeps it to a rate.
	NoCap bool

	clock
	sent, refused int64
	inFlight      int
	lastSend      seconds
	usedAt        seconds // the last refusal, or the last call that was held back

	onset      mark // where the present run of refusals began
	admits     bool // the server is known to admit some calls
	suspect    bool // the limit rests on answers that may be faults
	pacer      pacer
	cap        inFlightCap
	background background
}

// Ticket ties an answer to the moment at which its call was sent. The zero Ticket stands for a call that the
// Throttle did not see leave.
type Ticket struct {
	seq, refused int64
	at           seconds
	others       int // in flight
	open         bool
}

// Verdict is what a Throttle makes of a refusal.
type Verdict struct {
	// Limit says that it is a limit's, and not chance or a fault.
	Limit bool
	// Binds says that a wait which came with it should hold other calls back too.
	Binds bool
}

// pacerMemory is how long a limit outlives the last call that it held back.
const pacerMemory = memory / 2

func (t *Throttle) now(at time.Time) seconds {
	now := t.read(at)
	if now > t.usedAt+pacerMemory {
		t.pacer, t.cap, t.background, t.suspect = pacer{}, inFlightCap{}, background{}, false
	}
	return now
}

// hopeless reports whether every call has been refused, with none left that may yet pass. Holding such calls
// back would only make them fail later.
func (t *Throttle) hopeless() bool { return !t.admits && t.inFlight == 0 && t.pacer.on }

// Wait is how long to wait before asking again, or 0 if a call may go.
func (t *Throttle) Wait(at time.Time) time.Duration {
	switch now := t.now(at); {
	case t.hopeless():
	case t.cap.on && t.inFlight >= t.cap.room():
		return UntilDone
	case t.pacer.on && !t.cap.on:
		return duration(t.pacer.wait(now))
	}
	return 0
}

// Spend records a call that is being sent. Its ticket must come back to Done.
func (t *Throttle) Spend(at time.Time, queued bool) Ticket {
	now := t.now(at)
	t.sent++
	t.inFlight++
	if t.pacer.free > 0 { // what a limit regains while the burst lasts proves nothing
		t.background.trial.allowedRefusals -= 2 * t.pacer.estimate * (now - max(t.lastSend, t.usedAt))
	}
	t.lastSend = now
	t.background.send(now)
	if t.pacer.on && !t.cap.on {
		t.pacer.spend(now, queued)
	}
	if queued {
		t.usedAt = now
	}
	return Ticket{seq: t.sent, refused: t.refused, at: now, others: t.inFlight - 1, open: true}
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
	if t.admits = true; k.seq == 0 {
		return
	}
	capped := t.cap.on
	if t.cap.pass(t.others(k)); capped && !t.cap.on {
		p.start(t.mark(), float64(t.inFlight)/max(now-k.at, jitter))
	}
	if p.backoff > 0 && k.seq > p.last.sent {
		p.backoff, p.next = 0, min(p.next, now)
	}
	t.judge(now, k, false)
}

func (t *Throttle) mark() mark { return mark{sent: t.sent, refused: t.refused, at: t.lastSend} }

// Refuse records an answer that is Refused or Unavailable, for no reason that a count gives. admits says
// that the server is known to admit calls like this one at times.
func (t *Throttle) Refuse(k *Ticket, a *Answer, admits bool) Verdict {
	now, p, b := t.now(a.At), &t.pacer, &t.background
	pause, ambiguous := min(a.Pause, LongestPause).Seconds(), a.Outcome == Unavailable
	t.usedAt, t.admits = now, t.admits || admits
	t.Done(k)
	binds := !b.noisy(now)
	if k.seq == 0 {
		return t.verdict(ambiguous, binds)
	}
	others := t.others(k)
	t.refused++
	p.rtt = now - k.at
	sameRound := p.on && k.seq <= p.last.sent
	if p.on && !t.NoCap {
		t.cap.refuse(others, !sameRound)
	}
	if sameRound {
		p.correct(k.seq, now, pause)
		return t.verdict(ambiguous, binds && (t.suspect || !b.trial.open()))
	}
	if b.cusum == 0 {
		t.onset = mark{sent: k.seq, refused: t.refused, at: k.at}
	}
	dense := b.refuse()
	switch t.judge(now, k, true); {
	case t.suspect:
	case b.trial.open():
		binds = false
	case dense && !p.on:
		binds = t.begin(now, k, ambiguous) || binds
	case p.on && (dense || binds && p.plateau > 0 || p.backoff > 0 || t.cap.on):
		binds = t.slowDown(now, pause, ambiguous)
	case binds && pause > 0 && !ambiguous && b.cusum <= 1: // a lone refusal stops everyone
		binds = !t.beginTrial()
	}
	return t.verdict(ambiguous, binds)
}

func (t *Throttle) verdict(ambiguous, binds bool) Verdict {
	p := &t.pacer
	return Verdict{Limit: binds && !t.hopeless() && (!ambiguous || p.on && !t.suspect), Binds: binds}
}

// begin starts to pace after a dense run of refusals. Answers that may be faults must be mixed with successes,
// since an outage is the breaker's business.
func (t *Throttle) begin(now seconds, k *Ticket, ambiguous bool) bool {
	sent, refused := float64(k.seq-t.onset.sent), float64(t.refused-t.onset.refused)
	took := max(k.at-t.onset.at, jitter)
	if ambiguous && sent-refused < enough/2 {
		return false
	}
	p, b := &t.pacer, &t.background
	b.cusum, b.sent, b.refused = 0, 0, 0
	if b.noisy(now) && !ambiguous && b.share.amount < sparse {
		b.convictedAt = never // there is a limit after all, so chance has to be shown again
	}
	if ambiguous {
		b.sent, b.refused = sent, refused
	}
	p.start(t.mark(), sent/max(took, enough*jitter)/16)
	if p.next = now + 1/p.rate(); ambiguous {
		// Go at a rate that was admitted, for so many calls that a fault would spoil eight.
		calls := 8 / max(refused/sent, sparse)
		p.estimate = 0.8 * (sent - refused) / took
		p.plateau, p.climb = calls/p.estimate, calls/p.estimate
		t.suspect, b.trial = true, trial{from: t.sent, to: t.sent + int64(calls), allowedRefusals: 2}
	}
	return true
}

// slowDown begins a round of refusals. It reports whether they are still taken for a limit's.
func (t *Throttle) slowDown(now, pause seconds, ambiguous bool) bool {
	p, b := &t.pacer, &t.background
	b.cusum = 0
	p.beginRound(t.mark())
	p.slowDown(now, pause)
	if p.shut() && ambiguous && t.refused-p.opened.refused > enough/2 {
		t.pacer, t.cap = pacer{}, inFlightCap{} // an outage
	}
	if p.shut() || t.cap.on || !p.on {
		return true
	}
	b.slowedTo(p.estimate)
	if b.rounds == 0 && b.acquittals == 0 && !b.noisy(now) {
		b.sent, b.refused = 0, 0 // slow start is meant to be refused
	}
	return !t.beginTrial()
}

// beginTrial lets a burst go, if a trial is due. More must pass than a spent allowance has regained meanwhile.
func (t *Throttle) beginTrial() bool {
	p, b := &t.pacer, &t.background
	if !b.doubtful(p.estimate) {
		return false
	}
	mustPass := int64(4 + 2*p.estimate*p.rtt)
	calls := int64(float64(mustPass)/math.Pow(1-min(b.observed(), 0.6), 2) + 0.9)
	b.trial, p.free = trial{from: t.sent, to: t.sent + calls, allowedRefusals: float64(calls-mustPass) + 0.9}, calls
	return true
}

// judge gives an answer to the trial, if it is of one.
func (t *Throttle) judge(now seconds, k *Ticket, refused bool) {
	p, b := &t.pacer, &t.background
	over, failed := b.trial.hear(k.seq, refused)
	if !over {
		return
	}
	// A fault is shown when slowing down does not help, and chance when speeding up does no harm.
	chance := t.suspect == failed
	b.conclude(now, chance, p.estimate)
	switch p.free = 0; {
	case t.suspect && chance:
		t.pacer, t.cap, b.convictedAt = pacer{}, inFlightCap{}, 0
	case p.on && (t.suspect || chance):
		p.start(t.mark(), p.estimate)
	}
	t.suspect = false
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
	const run seconds = 10 // in which refusals may yet turn out to be dense
	return t.inFlight == 0 && t.now(at) > t.usedAt+run && !t.pacer.on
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
