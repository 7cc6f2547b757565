package admit

import (
	"time"

	"github.com/steady/steady/transport"
)

// Like calls are those of one family with about the same timeout, which a retry takes from its first attempt. Only
// those that have finished are counted, whether or not a limit applied to them. So what they show is sure enough to
// give a call up by, even where there may be room for it.

// anyTimeout stands for the like calls of every timeout.
const anyTimeout = transport.Forever

// finish hears of a call that had its whole answer.
func (d durations) finish(key durationKey, took, timeout time.Duration) {
	d.samplesOf(within(key.family, timeout)).add(took)
	d.samplesOf(within(key.family, anyTimeout)).add(took)
}

// least is the time that even the quickest like call has needed, or zero.
func (d durations) least(key durationKey, timeout time.Duration) time.Duration {
	if s := d[within(key.family, timeout)]; s != nil && s.added >= enoughSamples {
		return s.inOrder()[0]
	}
	return 0
}

// begin hears of a call that leaves the queue, and notes when the first of its like did.
func (d durations) begin(key durationKey, timeout time.Duration, now time.Time) {
	if s := d.samplesOf(within(key.family, timeout)); s.begun.IsZero() {
		s.begun = now
	}
}

// knows reports whether there is anything to tell a call's length by. Its family's calls with other timeouts will do,
// until its like have run for twice as long as any of those took.
func (d durations) knows(key durationKey, timeout time.Duration, now time.Time) bool {
	like, family := d[within(key.family, timeout)], d[within(key.family, anyTimeout)]
	switch {
	case like != nil && like.added > 0:
		return true
	case family == nil:
		return false
	}
	took := family.inOrder()
	return like == nil || now.Sub(like.begun) <= 2*took[len(took)-1]
}
