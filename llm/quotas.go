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
	quotas := make(map[string]tokenlimit.Quota, len(cfg.Quotas))
	for model, q := range cfg.Quotas {
		quotas[keyed.Shorten(model)] = tokenlimit.Quota(q)
	}
	dialects, learns := slices.Clone(cfg.Stack.Adaptive.Dialects), !cfg.Stack.Adaptive.Disabled
	return tokenlimit.New(tokenlimit.Config{
		CallOf: func(req *http.Request) *tokenlimit.Call {
			if j := jobOf(req); j != nil && j.call != nil {
				return &j.tokens
			}
			return nil
		},
		QuotaOf: func(model string) tokenlimit.Quota {
			if q, ok := quotas[model]; ok {
				return q
			}
			return quotas[AnyModel]
		},
		Learns: func(model string) bool { return learns && model != Other }, // whose readings would be of many quotas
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
