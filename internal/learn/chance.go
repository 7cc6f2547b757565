package learn

import "math"

const (
	// sunk is the share of its peak to which an estimate may fall before the refusals are tested.
	sunk = 0.75
	// passesOfTrial is how many calls of a trial should pass if its refusals are chance, and mostOfTrial bounds its size.
	passesOfTrial, mostOfTrial = 4.5, 32
	// firstTerm is how long a finding of chance stands. One that is soon made again stands four times as long.
	firstTerm seconds = 30
)

// chance tells a limit's refusals from those that a server gives at any rate, for which slowing down does
// nothing. Each refusal is believed until they drag the rate down. The next is then followed by a trial, in which a
// few calls go at once. A spent allowance refuses all but those that it has regained, and chance does not.
type chance struct {
	paced, refused, failed float64 // fading counts of the calls that kept to the pace

	found       float64 // the share that is put down to chance
	until, term seconds
}

func (c *chance) share(now seconds) float64 {
	if now > c.until {
		return 0
	}
	return c.found
}

// lapses reports, once, that a finding has run its term.
func (c *chance) lapses(now seconds) bool {
	lapsed := c.found > 0 && now > c.until
	if lapsed {
		c.found = 0
	}
	return lapsed
}

func (c *chance) countPaced() {
	const fade = 1 - 1.0/(2*mostOfTrial)
	c.paced, c.refused, c.failed = c.paced*fade+1, c.refused*fade, c.failed*fade
}

// passing is the share of paced calls that pass, by Laplace's rule of succession.
func (c *chance) passing() float64 { return (max(0, c.paced-c.refused-c.failed) + 1) / (c.paced + 2) }

// refusing is the share that are refused, likewise. The rest fail for other reasons.
func (c *chance) refusing() float64 { return (min(c.refused, c.paced) + 1) / (c.paced + 2) }

// isFutile reports whether pacing leaves over a third of the calls that do not fail refused, by more than a
// standard error.
func (c *chance) isFutile() bool {
	return c.refusing()/(c.refusing()+c.passing()) > 1.0/3+0.5/math.Sqrt(c.paced)
}

func (c *chance) find(now seconds) {
	if now > c.until+firstTerm {
		c.term = 0
	}
	c.term = min(max(firstTerm, 4*c.term), memory/2)
	c.found, c.until = c.refusing(), now+c.term
}

// trial is the calls after from, up to and with to, which go unpaced behind a refused one.
type trial struct {
	from, to                int64
	at                      seconds // when the refused one was sent
	rate                    float64 // at which calls would pass if they kept to the pace
	passed, refused, failed int64
	rounds                  int // of refusals since

	peak  float64 // the highest estimate since a trial was last faster than the pace
	stood float64 // such trials. Two whole cycles undo one
}

func (t *trial) has(call int64) bool { return t.from < call && call <= t.to }

// isOpen reports whether answers are still to come. Refusals are quick, so those that are slow are likely to be passes.
func (t *trial) isOpen() bool { return t.passed+t.refused+t.failed < t.to-t.from }

// isDue hears of each round of refusals. It reports whether the estimate has sunk, or pacing seems futile. Trials
// that bear the limit out make both tests exponentially harder to meet.
func (t *trial) isDue(p *pacer, futile bool) bool {
	if t.rounds++; futile && float64(t.rounds) >= min(math.Exp2(t.stood), mostOfTrial) {
		return true
	} else if p.backsOff() {
		return false
	}
	if t.peak = max(t.peak, p.sure); p.round.progress == 1 {
		t.stood = max(0, t.stood-0.5)
	}
	return p.sure < math.Pow(sunk, 1+t.stood)*t.peak
}

// begin follows a refusal with enough calls for chance to pass a few more than an allowance has regained meanwhile.
func (t *trial) begin(refusedAt seconds, sent int64, passing float64, p *pacer) {
	t.at, t.rate, t.passed, t.refused, t.failed, t.rounds = refusedAt, p.round.rate*passing, 0, 0, 0, 0
	if t.rate == 0 && p.backsOff() {
		t.rate = 1 / p.backoff.rest // no rate has been measured, but a faster allowance would have passed a call by now
	}
	t.from, t.to = sent, sent+int64(min(math.Ceil((passesOfTrial+t.regained(p.rtt))/passing), mostOfTrial))
}

// regained is the most that an allowance can regain in a time. Its rate may be what the estimate has sunk from.
func (t *trial) regained(in seconds) float64 { return t.rate * in / sunk }

// end records that the last call has left. If too few were waiting to outrun the pace, another trial is due.
func (t *trial) end(now seconds, p *pacer) {
	if p.backsOff() || float64(t.to-t.from) < 2*p.estimate*(now-t.at-p.rtt) {
		return
	}
	if t.peak < never {
		t.stood++
	}
	t.peak = 0
}

// refuse reports whether most of the trial has been refused. If all of it has, the limit is borne out at any speed.
// But so it is in an outage, after which the estimate must not sink from rate untested.
func (t *trial) refuse(rate float64) bool {
	if t.refused++; t.refused == t.to-t.from {
		t.stood, t.peak = t.stood+1, rate
	}
	return 2*t.refused > t.to-t.from
}

// pass reports whether more of the trial has passed than an allowance could have regained.
func (t *trial) pass(m mark) bool {
	if !t.has(m.sent) {
		return false
	}
	const spare = 2 // what the allowance may have held at the refusal, and gained by rounding
	t.passed++
	return float64(t.passed) > spare+t.regained(m.at-t.at)
}
