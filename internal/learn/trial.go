package learn

import "math"

const (
	// sunk is the share of its peak to which an estimate may fall before the refusals are tested.
	sunk = 0.75
	// passesOfTrial is how many calls of a trial should pass if its refusals are chance, and mostOfTrial bounds its size.
	passesOfTrial, mostOfTrial = 4.5, 32
	// rivals is how many other clients a trial allows for, whose shares of an allowance it may have taken.
	rivals = 8
	// dearth is how many calls may be lost for each that is sent, before that alone is worth a trial.
	dearth = 4
)

// trial tests whether refusals are chance. The calls after from, up to and with to, go unpaced behind a refused one.
// A spent allowance refuses all but those that it has regained, and chance refuses no more of them than of paced calls.
type trial struct {
	from, to                int64
	at, began, ended        seconds // when the refused call was sent, and the first and the last of the trial
	rate                    float64 // at which calls would pass if they kept to the pace
	paced                   chance  // as it was before the trial
	passed, refused, failed int64
	refuted                 bool

	rounds  int     // of refusals since
	doubted bool    // an earlier trial passed without showing chance, and none has been refuted since
	peak    float64 // the highest estimate since a trial was last faster than the pace
	stood   float64 // such trials. Two whole cycles undo one
	lost    int64   // calls that have given up since
	dear    int64   // how many had when that last brought a trial
}

func (t *trial) has(call int64) bool { return t.from < call && call <= t.to }

// isOpen reports whether answers are still to come. Refusals are quick, so those that are slow are likely to be passes.
func (t *trial) isOpen() bool { return t.passed+t.refused+t.failed < t.to-t.from }

// isDue hears of each round of refusals. It reports whether pacing seems futile, most calls are being lost, or the
// estimate has sunk. Trials that bear the limit out make each test exponentially harder to meet.
func (t *trial) isDue(p *pacer, futile bool) bool {
	if t.rounds++; futile && float64(t.rounds) >= min(math.Exp2(t.stood), mostOfTrial) {
		return true
	} else if p.backsOff() {
		return false
	} else if t.lost > max(dearth*max(p.last.sent-t.to, mostOfTrial), 2*t.dear) {
		t.dear = t.lost
		return true
	}
	if t.peak = max(t.peak, p.sure); p.round.progress == 1 && p.cycle >= enough {
		t.stood = max(0, t.stood-0.5)
	}
	return p.sure < math.Pow(sunk, 1+t.stood)*t.peak
}

// begin follows a refusal with enough calls for chance to pass a few more than an allowance has regained meanwhile.
func (t *trial) begin(refusedAt seconds, sent int64, c chance, p *pacer) {
	*t = trial{from: sent, at: refusedAt, rate: p.round.rate * c.passing(), paced: c, doubted: t.doubted, peak: t.peak, stood: t.stood, dear: t.dear}
	if t.rate == 0 && p.backsOff() {
		t.rate = 1 / p.backoff.rest // no rate has been measured, but a faster allowance would have passed a call by now
	}
	t.to = sent + int64(min(math.Ceil((passesOfTrial+t.regained(p.rtt))/c.passing()), mostOfTrial))
}

// regained is the most that an allowance can regain in a time. Its rate may be what the estimate has sunk from.
func (t *trial) regained(in seconds) float64 { return t.rate * in / sunk }

// send hears of every call that leaves. If too few were waiting to outrun the pace, another trial is due.
func (t *trial) send(call int64, now seconds, p *pacer) {
	if call == t.from+1 {
		t.began = now
	}
	if t.has(call) {
		t.ended = now
	}
	if call != t.to || p.backsOff() || float64(t.to-t.from) < 2*p.estimate*(now-t.at-p.rtt) {
		return
	}
	if t.peak < never {
		t.stood++
	}
	t.peak = 0
}

// refuse reports whether the refusal is a limit's. If the calls sent so far have drawn more than chance explains, the
// trial is refuted, and ends. If it is cut short, or all refused, the limit is borne out at any speed. But so it is
// in an outage, after which the estimate must not sink from rate untested.
func (t *trial) refuse(sent int64, rate float64) bool {
	t.refused++
	calls, all := min(sent, t.to)-t.from, t.refused == t.to-t.from
	if !t.refuted && (all || !t.paced.explains(float64(t.refused), float64(calls))) {
		if all || sent < t.to { // or else send has judged it
			t.stood, t.peak = t.stood+1, rate
		}
		t.to, t.refuted, t.doubted = t.from+calls, true, false
	}
	return t.refuted || 2*t.refused > t.to-t.from
}

// pass reports whether more of the trial has passed than an allowance could have regained at its rate.
func (t *trial) pass(m mark) bool {
	if !t.has(m.sent) || !t.isOpen() {
		return false
	}
	t.passed++
	return !t.refuted && t.excess(m.at) > 0
}

// settle takes the calls that are too late for a refusal to have passed, or one that hangs would keep the trial open.
// It reports what pass does.
func (t *trial) settle(sent int64, now seconds) bool {
	if !t.isOpen() || sent < t.to || now < t.ended+slowestRefusal {
		return false
	}
	t.passed = t.to - t.from - t.refused - t.failed
	return !t.refuted && t.excess(t.ended) > 0
}

func (t *trial) excess(at seconds) float64 {
	const spare = 2 // what the allowance may have held at the refusal, and gained by rounding
	return float64(t.passed) - spare - t.regained(at-t.at)
}

// showsChance judges a trial that has passed. One that was spread over time may only have outbid rivals, and one that
// was mostly refused may have met an allowance that is faster than its rate. Such a trial is believed the second time.
func (t *trial) showsChance(at seconds) bool {
	return t.doubted || t.refused < 3*t.passed && t.excess(at) > rivals*t.regained(at-t.began)
}

// mostByChance is the highest share of refusals that is likely, given those of the trial's calls.
func (t *trial) mostByChance(sent int64) float64 {
	refused := float64(t.refused)
	return (refused + 2 + 2*math.Sqrt(refused)) / float64(min(sent, t.to)-t.from)
}
