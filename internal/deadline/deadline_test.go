package deadline_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/deadline"
)

func TestADeadlineCancelsUnlessItIsLiftedInTime(t *testing.T) {
	late := errors.New("late")
	for name, c := range map[string]struct {
		limit, liftAfter time.Duration
		spare            func() bool
		want             error
	}{
		"lifted in time":  {limit: 2 * time.Second, liftAfter: time.Second},
		"lifted too late": {limit: time.Second, liftAfter: 2 * time.Second, want: late},
		"spared":          {limit: time.Second, liftAfter: 2 * time.Second, spare: func() bool { return true }},
		"not spared":      {limit: time.Second, liftAfter: 2 * time.Second, spare: func() bool { return false }, want: late},
		"no limit":        {liftAfter: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var ctx deadline.Context
				ctx.Start(t.Context(), c.limit, late, c.spare)
				defer ctx.End()
				if at, ok := ctx.Deadline(); ok != (c.limit > 0) || ok && time.Until(at) != c.limit {
					t.Errorf("at first the deadline is %v, %v", at, ok)
				}
				time.Sleep(c.liftAfter)
				ctx.Lift()
				time.Sleep(time.Hour)
				_, limited := ctx.Deadline()
				if cause := context.Cause(&ctx); !errors.Is(cause, c.want) || ctx.Expired() != (c.want != nil) || limited != (c.want != nil) {
					t.Errorf("cause %v, expired %v, has a deadline %v; want cause %v", cause, ctx.Expired(), limited, c.want)
				}
			})
		})
	}
}
