package learn

import "math"

// Calls sent within about this long of one another may reach the server in any order.
const reorder seconds = 0.1

// burst bounds how far out of order the server can have taken the calls that are still to answer.
type burst struct {
	near     float64 // sends in the last moments
	at       seconds
	peaks    [2]float64 // of near, in this round and the one before
	roundEnd seconds
}

// add counts a send. An answer takes up to service.
func (b *burst) add(now, service seconds) {
	b.near, b.at = b.near*math.Exp(min(0, b.at-now)/reorder)+1, now
	round := service + 0.5
	if now >= b.roundEnd+round {
		b.peaks[0] = 0
	}
	if now >= b.roundEnd {
		b.peaks, b.roundEnd = [2]float64{0, b.peaks[0]}, now+round
	}
	b.peaks[0] = max(b.peaks[0], b.near)
}

// others is how many calls can have changed places with any one.
func (b *burst) others() float64 { return max(b.peaks[0], b.peaks[1], 1) - 1 }
