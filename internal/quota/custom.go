package quota

import (
	"cmp"
	"time"
)

// Custom is a quota as a user's dialect states it. A limiter.Quota converts to it.
type Custom struct {
	Name      string
	Resource  string
	Limit     float64
	Period    time.Duration
	Remaining float64
	Reset     time.Duration
	Bucket    bool
	Weighted  bool
}

// Reading returns q made fit to use, and false if it cannot be.
func (q Custom) Reading() (Reading, bool) {
	r := Reading{
		Name: q.Name, Resource: q.Resource, Limit: q.Limit, Period: q.Period, Remaining: q.Remaining,
		Reset: cmp.Or(q.Reset, NoReset), Grain: time.Second,
	}
	if q.Reset%time.Second != 0 {
		r.Grain = 10 * time.Millisecond
	}
	if q.Bucket {
		r.Shape = Bucket
	}
	if q.Weighted {
		r.Unit = Other
	}
	return r.Sound()
}
