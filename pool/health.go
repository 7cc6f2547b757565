package pool

import (
	"math"
	"time"
)

// reason is why a member is set aside, in the words of an event.
type reason string

const (
	failing  reason = "failing"
	hung     reason = "hung"
	cutting  reason = "cutting"
	paused   reason = "paused"
	revoked  reason = "revoked"
	spent    reason = "spent"
	restored reason = "restored" // only in events
)

// isCertain reports whether the member itself has said that calls will not pass.
func (r reason) isCertain() bool { return r == paused || r == revoked || r == spent }

const (
	firstRest   = time.Second
	longestRest = time.Minute
	slowStart   = 10 * time.Second

	// What is known of a member that gets no calls fades by a factor of e in fadeTime, or in fadeTurns of
	// its turns if that takes longer. So a slow member is tried again, by a small share of the calls.
	fadeTime  = 10 * time.Second
	fadeTurns = 20
)

// health is what the pool knows of one member. The lock guards it.
type health struct {
	inFlight int     // to the end of their bodies
	clock    float64 // the virtual time by which lanes share its room

	latency     float64 // peak EWMA of the seconds to the headers; zero until one is measured
	failureRate float64 // EWMA
	lastUsed    time.Time
	lastTurn    uint64

	awaited     int // attempts that have no headers yet
	unanswered  int // attempts sent since the last answer
	silentSince time.Time

	failures, cuts int // in a row

	reason   reason // empty unless it is set aside
	scope    string // that the reason holds for; empty for all
	until    time.Time
	rest     time.Duration
	returned time.Time
	// generation changes when it is set aside or restored. Results of older attempts are ignored.
	generation int
}

// peers is what the pool knows of its members as a whole.
type peers struct {
	latency    float64 // EWMA
	lastAnswer time.Time
	turns      uint64 // attempts sent
	// allReject is set from when every member has rejected one call's credential or credit, until a success.
	allReject bool
	// Until doubtUntil, a rejection counts against a member only once another has accepted the same call.
	doubtUntil time.Time
}

func (h *health) isActive() bool { return h.reason == "" }

func (h *health) isAsideFor(scope string) bool {
	return h.reason != "" && (h.scope == "" || h.scope == scope)
}

// isForgotten reports whether it is set aside for a scope that has long sent no call to try it again.
func (h *health) isForgotten(now time.Time) bool {
	return h.scope != "" && now.Sub(h.until) > longestRest
}

// warmth rises from 0.1 to 1 after a member's return.
func (h *health) warmth(now time.Time) float64 {
	if h.returned.IsZero() {
		return 1
	}
	return min(1, 0.1+0.9*float64(now.Sub(h.returned))/float64(slowStart))
}

// trust is the weight, from 1 down to 0, that the member's measurements still have.
func (h *health) trust(now time.Time, all *peers, members int) float64 {
	idleTurns := float64(all.turns-h.lastTurn) / float64(members)
	return math.Exp(-min(float64(now.Sub(h.lastUsed))/float64(fadeTime), idleTurns/fadeTurns))
}

// silence is how long the member has owed an answer.
func (h *health) silence(now time.Time) time.Duration {
	if h.unanswered == 0 {
		return 0
	}
	return now.Sub(h.silentSince)
}

// delay is the seconds that a call can expect to take. Failures count as delay, since they are often quick.
func (h *health) delay(now time.Time, all *peers, members int) float64 {
	const failurePenalty, floor = 10, 1e-3 // differences under a millisecond are noise
	own := h.latency
	if own == 0 {
		own = all.latency
	}
	own = max(own, h.silence(now).Seconds(), floor) * (1 + failurePenalty*h.failureRate)
	return max(floor, all.latency+(own-all.latency)*h.trust(now, all, members))
}

// isHung reports whether several calls have gone unanswered for far longer than is usual, while another
// member has answered. It needs no timeout, which the caller may not have set.
func (h *health) isHung(now time.Time, all *peers) bool {
	return h.unanswered >= 3 && all.lastAnswer.After(h.silentSince) &&
		h.silence(now).Seconds() > max(1, 10*all.latency, 3*h.latency)
}

func (h *health) sent(now time.Time, all *peers) {
	all.turns++
	h.lastUsed, h.lastTurn = now, all.turns
	if h.unanswered == 0 {
		h.silentSince = now
	}
	h.awaited++
	h.unanswered++
}

// stopAwaiting ends the wait for one attempt's headers.
func (h *health) stopAwaiting(answered bool) {
	if h.awaited--; answered || h.awaited == 0 {
		h.unanswered = 0
	}
}

// measure is peak EWMA: it follows a slower sample at once, and a faster one by degrees. trust is as it
// was when the attempt was sent.
func (h *health) measure(took time.Duration, trust float64) {
	if sample := took.Seconds(); sample > h.latency {
		h.latency = sample
	} else {
		h.latency += (sample - h.latency) * max(0.25, 1-trust)
	}
}

func (p *peers) measure(now time.Time, took time.Duration) {
	if p.lastAnswer.IsZero() {
		p.latency = took.Seconds()
	}
	p.latency += (took.Seconds() - p.latency) / 32
	p.lastAnswer = now
}

func (h *health) countSuccess(trust float64) {
	h.cuts = 0
	h.failureRate *= min(0.9, trust)
}

func (h *health) countFailure(run *int) {
	*run++
	h.failureRate += (1 - h.failureRate) / 10
}

// isOutlier reports whether a run of failures is too long to be chance, where the other members fail at the
// given rate. So a fault of the whole service, or of one kind of call, sets nobody aside.
func isOutlier(run int, othersRate float64) bool {
	return run >= 3 && math.Pow(othersRate, float64(run)) < 1e-5
}

// setAside rests the member. If rest is zero it backs off: a member that fails again soon after its return
// rests twice as long.
func (h *health) setAside(now time.Time, why reason, scope string, rest time.Duration) {
	if h.isActive() || rest == 0 {
		if now.Sub(h.returned) > longestRest {
			h.rest = 0
		}
		h.backOff()
	}
	if rest == 0 {
		rest = h.rest
	}
	h.reason, h.scope, h.until = why, scope, now.Add(rest)
	h.generation++
}

func (h *health) backOff() { h.rest = min(max(2*h.rest, firstRest), longestRest) }

// beginProbe puts off the next probe at once, so that one that never ends blocks nothing.
func (h *health) beginProbe(now time.Time) {
	if h.backOff(); h.reason == revoked || h.reason == spent {
		h.rest = longestRest
	}
	h.until = now.Add(h.rest)
}

// restore eases the member back in from now. With a zero time it gets its whole share at once.
func (h *health) restore(now time.Time) {
	h.reason, h.scope, h.returned = "", "", now
	h.latency, h.failureRate, h.failures, h.cuts = 0, 0, 0, 0
	h.generation++
}
