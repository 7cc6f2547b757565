package limiters

import (
	"net/http"
	"testing"
	"time"

	"github.com/didip/tollbooth/v8"
	"github.com/go-chi/httprate"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"
)

// quota allows limit calls in each period.
type quota struct {
	name   string
	limit  int
	period time.Duration
}

func (q quota) perSecond() float64 { return float64(q.limit) / q.period.Seconds() }

// server is a limiter with its default headers.
type server struct {
	name   string
	silent bool // it states no limit
	guard  func(t *testing.T, q quota, next http.Handler) http.Handler
}

var servers = []server{
	{name: "httprate (sliding window)", guard: func(_ *testing.T, q quota, next http.Handler) http.Handler {
		return httprate.LimitBy(q.limit, q.period, httprate.Key("all"))(next)
	}},
	{name: "ulule/limiter (fixed window)", guard: func(_ *testing.T, q quota, next http.Handler) http.Handler {
		store := memory.NewStoreWithOptions(ulule.StoreOptions{})
		return stdlib.NewMiddleware(ulule.New(store, ulule.Rate{Limit: int64(q.limit), Period: q.period})).Handler(next)
	}},
	{name: "throttled (GCRA)", guard: func(t *testing.T, q quota, next http.Handler) http.Handler {
		store, err := memstore.NewCtx(1)
		if err != nil {
			t.Fatal(err)
		}
		gcra, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(q.limit, q.period), MaxBurst: q.limit - 1})
		if err != nil {
			t.Fatal(err)
		}
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: gcra}).RateLimit(next)
	}},
	{name: "tollbooth (token bucket)", guard: func(_ *testing.T, q quota, next http.Handler) http.Handler {
		return tollbooth.HTTPMiddleware(tollbooth.NewLimiter(q.perSecond(), nil).SetBurst(q.limit))(next)
	}},
	{name: "x/time/rate (bare 429s)", silent: true, guard: func(_ *testing.T, q quota, next http.Handler) http.Handler {
		bucket := rate.NewLimiter(rate.Limit(q.perSecond()), q.limit)
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if !bucket.Allow() {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(w, req)
		})
	}},
}
