package learn

import (
	"math"
	"slices"
	"time"

	"github.com/steady/steady/internal/quota"
)

// algorithm decides on a call at now. It returns what is left after it, the time to its reset, and the time
// until a call would pass. A cap also needs the moment at which the call ends.
type algorithm func(now, ends seconds) (ok bool, left float64, reset, next seconds)

// algorithms each allow limit calls in a period.
var algorithms = map[string]func(limit float64, period, phase seconds) algorithm{
	"bucket": func(limit float64, period, _ seconds) algorithm { return tokenBucket(limit/period, limit) },
	"leaky":  func(limit float64, period, _ seconds) algorithm { return tokenBucket(limit/period, 1) },
	"window": func(limit float64, period, phase seconds) algorithm {
		return fixedWindow(limit, func(now seconds) seconds { return (math.Floor(now/period+phase) + 1 - phase) * period })
	},
	"opening": func(limit float64, period, _ seconds) algorithm { // a window that the first call opens
		return fixedWindow(limit, func(now seconds) seconds { return now + period })
	},
	"sliding":  func(limit float64, period, phase seconds) algorithm { return slidingCounter(limit, period, phase, 0) },
	"counting": func(limit float64, period, phase seconds) algorithm { return slidingCounter(limit, period, phase, 1) },
	"log": func(limit float64, period, _ seconds) algorithm {
		var expiries []seconds
		return func(now, _ seconds) (ok bool, left float64, reset, next seconds) {
			for len(expiries) > 0 && expiries[0] <= now {
				expiries = expiries[1:]
			}
			if ok = float64(len(expiries)) < limit; ok {
				expiries = append(expiries, now+period)
			}
			return ok, limit - float64(len(expiries)), expiries[0] - now, expiries[0] - now
		}
	},
	"cap": func(limit float64, _, _ seconds) algorithm {
		var busy []seconds
		return func(now, ends seconds) (ok bool, left float64, reset, next seconds) {
			busy = slices.DeleteFunc(busy, func(end seconds) bool { return end <= now })
			if ok = float64(len(busy)) < limit; ok {
				busy = append(busy, ends)
			}
			return ok, 0, 0, 0
		}
	},
}

func tokenBucket(rate, depth float64) algorithm {
	level, at := depth, 0.0
	return func(now, _ seconds) (ok bool, left float64, reset, next seconds) {
		level, at = min(depth, level+rate*(now-at)), now
		if ok = level >= 1; ok {
			level--
		}
		return ok, level, (depth - level) / rate, (1 - level) / rate
	}
}

func fixedWindow(limit float64, endOf func(now seconds) seconds) algorithm {
	var used, end float64
	return func(now, _ seconds) (ok bool, left float64, reset, next seconds) {
		if now >= end {
			used, end = 0, endOf(now)
		}
		if ok = used < limit; ok {
			used++
		}
		return ok, limit - used, end - now, end - now
	}
}

// slidingCounter weighs the last window's count by how much of it is still in view. A refusal counts as fine.
func slidingCounter(limit float64, period, phase seconds, fine float64) algorithm {
	var index, previous, current float64
	return func(now, _ seconds) (ok bool, left float64, reset, next seconds) {
		i, part := math.Modf(now/period + phase)
		for ; index < i; index++ {
			previous, current = current, 0
		}
		used := math.Round(previous*(1-part) + current)
		if ok = used < limit; ok {
			current, used = current+1, used+1
		} else {
			current += fine
		}
		return ok, limit - used, (1 - part) * period, period
	}
}

// dialect fills in how a reading states its reset. now is the server's clock, and the answer leaves after work.
type dialect func(r *quota.Reading, now, work, reset, period seconds)

func instant(round func(float64) float64) dialect {
	return func(r *quota.Reading, now, work, reset, _ seconds) {
		r.At, r.Reset = time.Unix(1, 0), duration(round(now+reset)-math.Floor(now+work))
	}
}

var dialects = map[string]dialect{
	"silent":    nil,
	"up":        func(r *quota.Reading, _, _, reset, _ seconds) { r.Reset = duration(math.Ceil(reset - 1e-9)) },
	"down":      func(r *quota.Reading, _, _, reset, _ seconds) { r.Reset = duration(math.Floor(reset)) },
	"date-up":   instant(math.Ceil),
	"date-down": instant(math.Floor),
	"no-reset":  func(r *quota.Reading, _, _, _, _ seconds) { r.Reset, r.Grain = quota.NoReset, 0 },
	"declared": func(r *quota.Reading, _, _, reset, period seconds) {
		r.Shape, r.Limit, r.Reset, r.Grain = quota.Bucket, r.Limit*60/period, duration(reset), time.Millisecond
	},
}
