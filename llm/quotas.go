package llm

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/tokenlimit"
)

// newTokenLimiter returns the layer that makes calls wait for tokens.
func newTokenLimiter(cfg Config) *tokenlimit.Limiter {
	dialects, learns := slices.Clone(cfg.Stack.Adaptive.Dialects), !cfg.Stack.Adaptive.Disabled
	return tokenlimit.New(tokenlimit.Config{
		CallOf: func(req *http.Request) *tokenlimit.Call {
			if j := jobOf(req); j != nil && j.call != nil {
				return &j.tokens
			}
			return nil
		},
		QuotaOf: quotaOf(cfg.Quotas),
		Learns:  func(model string) bool { return learns && model != Other }, // whose readings would be of many quotas
		Read: func(h http.Header) (readings []quota.Reading) {
			for _, dialect := range dialects {
				if q, ok := dialect(h); ok && q.Weighted && !quota.IsCached(h) {
					if r, ok := quota.Custom(q).Reading(); ok {
						readings = append(readings, r)
					}
				}
			}
			if len(readings) > 0 {
				return readings
			}
			return quota.Append(nil, h)
		},
		MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue, MaxKeys: cmp.Or(cfg.MaxKeys, defaultMaxKeys), ArrivalOrder: cfg.Stack.ArrivalOrder,
	})
}

func quotaOf(given map[string]Quota) func(model string) tokenlimit.Quota {
	quotas := make(map[string]tokenlimit.Quota, len(given))
	for model, q := range given {
		quotas[keyed.Shorten(model)] = tokenlimit.Quota(q)
	}
	return func(model string) tokenlimit.Quota {
		if q, ok := quotas[model]; ok {
			return q
		}
		return quotas[AnyModel]
	}
}
