package tokenlimit

import (
	"slices"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/quota"
)

// lifted is the size of a configured limit that has been removed. It stays in its list, since claims refer to it.
const lifted = 1e15

// SetQuotaOf replaces Config.QuotaOf, also for the calls that are waiting. What has been used of a limit stays used.
func (l *Limiter) SetQuotaOf(quotaOf func(model string) Quota) {
	l.layer.Lock()
	l.cfg.QuotaOf = quotaOf
	l.layer.Unlock()
	for _, entry := range l.limits.Entries() {
		l.layer.Lock()
		entry.Value = l.configure(entry.Key, entry.Value)
		l.layer.Unlock()
	}
}

// configure brings a key's configured limits into line with its quota. It needs the lock.
func (l *Limiter) configure(key keyed.Key, limits []*limit) []*limit {
	set := func(name string, unit quota.Unit, perMinute int) {
		i := slices.IndexFunc(limits, func(lim *limit) bool {
			_, isConfigured := lim.counter.(*configured)
			return isConfigured && lim.unit == unit
		})
		switch {
		case i >= 0 && limits[i].counter.(*configured).resize(float64(perMinute)):
			limits[i].Review()
		case i < 0 && perMinute > 0:
			limits = append(limits, l.newLimit(key, name, unit, newConfigured(float64(perMinute))))
		}
	}
	q := l.cfg.QuotaOf(key.Scope)
	set("input-tokens", quota.InputTokens, q.Input)
	set("output-tokens", quota.OutputTokens, q.Output)
	set("tokens", quota.Tokens, q.Tokens)
	return limits
}

// resize takes zero for no limit, and reports whether that is a change.
func (c *configured) resize(perMinute float64) bool {
	was := c.bucket.Burst()
	if perMinute == 0 {
		*c = *newConfigured(lifted)
	} else {
		c.bucket.SetRate(time.Now(), perMinute/time.Minute.Seconds(), perMinute)
	}
	return c.bucket.Burst() != was
}
