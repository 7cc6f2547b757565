package breaker

import "time"

const windowBuckets = 10

// window counts the attempts that ended lately, in buckets of equal length.
type window struct {
	began   time.Time
	period  time.Duration // of one bucket
	latest  int64         // the number of the newest bucket
	buckets [windowBuckets]tally
}

type tally struct{ successes, failures float64 }

func newWindow(length time.Duration) window {
	return window{began: time.Now(), period: length / windowBuckets}
}

// current returns the bucket of this moment, and empties those that have grown too old.
func (w *window) current() *tally {
	if elapsed := time.Since(w.began); elapsed >= time.Duration(w.latest+1)*w.period {
		now := int64(elapsed / w.period)
		for n := max(w.latest+1, now-windowBuckets+1); n <= now; n++ {
			w.buckets[n%windowBuckets] = tally{}
		}
		w.latest = now
	}
	return &w.buckets[w.latest%windowBuckets]
}

// sum is the whole window as of the last call to current.
func (w *window) sum() (total tally) {
	for _, b := range w.buckets {
		total.successes += b.successes
		total.failures += b.failures
	}
	return total
}
