package limiter_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func TestARateThatWillNotWaitRefusesOnlyCallsThatExceedIt(t *testing.T) {
	for name, c := range map[string]struct {
		burst   float64
		gap     time.Duration
		refused int
	}{
		"a backlog for slots that outgrows the burst": {5, 200 * time.Millisecond, 0},
		"each send empties the bucket":                {1, 200 * time.Millisecond, 0},
		"all at once":                                 {5, 0, 25},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rate := limiter.New(limiter.Config{Rate: 10, Burst: c.burst, MaxWait: transport.NoWait})
				slots := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1})
				rt := rate.Wrap(slots.Wrap(transport.RoundTripperFunc(kit.After(930*time.Millisecond, kit.Answer(200, "ok")))))
				var wg sync.WaitGroup
				errs := make([]error, 30)
				for i := range errs {
					wg.Go(func() { errs[i] = kit.Get(t.Context(), rt, "http://api.test/").Err })
					time.Sleep(c.gap)
					synctest.Wait()
				}
				wg.Wait()
				refused := 0
				for _, err := range errs {
					if err != nil {
						refused++
					}
				}
				if refused != c.refused {
					t.Errorf("%d calls were refused, want %d", refused, c.refused)
				}
			})
		})
	}
}
