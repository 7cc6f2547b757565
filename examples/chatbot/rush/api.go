// Package rush is the busy hour of a product with many tenants: a model API with several keys, and a crowd that
// calls it. It is public so that a copy of the chatbot example builds in any module.
package rush

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/steadytest"
)

// Keys are the product's API keys. The last has been revoked.
var Keys = []string{"sk-one", "sk-two", "sk-three", "sk-four", "sk-five", "sk-revoked"}

// rates are the keys' quotas in requests a second, at a scale of 1. Each request comes with tokensPerRequest.
var rates = []float64{10, 15, 20, 25, 30}

const (
	tokensPerRequest = 100
	bytesPerToken    = 4
)

// API returns a provider on which each key has its own quotas of requests and of prompt tokens, which it states
// in headers. scale multiplies them.
func API(scale float64) http.Handler {
	accounts := map[string]*account{}
	for i, rate := range rates {
		limit := scale * rate * tokensPerRequest * time.Minute.Seconds()
		accounts[Keys[i]] = &account{
			next:  steadytest.NewProvider(steadytest.Config{Rate: scale * rate, Latency: 100 * time.Millisecond, ChunkDelay: 20 * time.Millisecond}),
			limit: limit, left: limit, filled: time.Now(),
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Api-Key") + strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch a := accounts[key]; {
		case a == nil:
			fail(w, http.StatusUnauthorized, "authentication_error")
		case !a.charge(w.Header(), r):
			fail(w, http.StatusTooManyRequests, "rate_limit_error")
		default:
			a.next.ServeHTTP(w, r)
		}
	})
}

// account has a token bucket that holds a minute's worth.
type account struct {
	next  http.Handler
	limit float64

	mu     sync.Mutex
	left   float64
	filled time.Time
}

func (a *account) timeUntil(tokens float64) time.Duration {
	return time.Duration(max(0, tokens-a.left) / a.limit * float64(time.Minute))
}

// charge takes the tokens of r if the account has them, and states the quota as the vendor that was called does.
func (a *account) charge(h http.Header, r *http.Request) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, cost := time.Now(), float64(r.ContentLength/bytesPerToken)
	a.left, a.filled = min(a.limit, a.left+a.limit*now.Sub(a.filled).Minutes()), now
	wait := a.timeUntil(cost)
	if wait > 0 {
		h.Set("Retry-After", strconv.Itoa(int(wait.Seconds())+1))
	} else {
		a.left -= cost
	}
	untilFull := a.timeUntil(a.limit)
	name, reset := "X-Ratelimit-%s-Tokens", untilFull.Round(time.Millisecond).String()
	if strings.HasSuffix(r.URL.Path, "/messages") {
		name, reset = "Anthropic-Ratelimit-Input-Tokens-%s", now.Add(untilFull).UTC().Format(time.RFC3339)
	}
	h.Set(fmt.Sprintf(name, "Limit"), strconv.Itoa(int(a.limit)))
	h.Set(fmt.Sprintf(name, "Remaining"), strconv.Itoa(int(a.left)))
	h.Set(fmt.Sprintf(name, "Reset"), reset)
	return wait == 0
}

func fail(w http.ResponseWriter, status int, kind string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"type":"error","error":{"type":%q,"message":%q}}`, kind, http.StatusText(status))
}
