package limiter

import "github.com/steady/steady/internal/live"

// These are the changes that package settings makes, beside SetRate and SetMaxInFlight.
func init() {
	live.Offer(func(l *Limiter, cfg Config) { l.buckets.SetMaxQueue(cfg.MaxQueue) })
	live.Offer(func(c *Concurrency, cfg ConcurrencyConfig) { c.pools.SetMaxQueue(cfg.MaxQueue) })
	live.Offer((*Adaptive).reload)
}

// reload applies Disabled, NoCap and MaxQueue. What was learned is kept while the limiter is off.
func (a *Adaptive) reload(cfg AdaptiveConfig) {
	a.off.Store(cfg.Disabled)
	a.layer.SetMaxQueue(cfg.MaxQueue)
	a.layer.Lock()
	a.cfg.NoCap = cfg.NoCap
	a.layer.Unlock()
	for _, entry := range a.accounts.Entries() {
		a.layer.Lock()
		entry.Value.reload(cfg.NoCap)
		a.layer.Unlock()
	}
	a.caps.reload(cfg)
}

// reload has the waiting calls ask again what they need.
func (c *account) reload(noCap bool) {
	if c.global != nil {
		c.global.Wake()
	}
	for _, q := range c.quotas.lanes {
		q.Wake()
	}
	for _, t := range c.throttles {
		if noCap {
			t.DropCap()
		}
		t.Wake()
		t.paused.Wake()
	}
}

func (c *caps) reload(cfg AdaptiveConfig) {
	c.off.Store(cfg.Disabled || cfg.NoCap)
	c.layer.SetMaxQueue(cfg.MaxQueue)
	for _, entry := range c.hosts.Entries() {
		c.layer.Lock()
		entry.Value.whole.queue.Wake()
		for _, g := range entry.Value.endpoints {
			g.queue.Wake()
		}
		c.layer.Unlock()
	}
}
