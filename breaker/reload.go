package breaker

import (
	"time"

	"github.com/steady/steady/internal/live"
)

func init() { live.Offer((*Breaker).reload) }

// reload applies new tuning for package settings, and keeps what is known of each host. The Key must not change.
func (b *Breaker) reload(cfg Config) {
	p := b.setPolicy(cfg)
	entries := b.hosts.Entries() // a host that is made from here on begins with p
	b.layer.Lock()
	defer b.layer.Unlock()
	for _, entry := range entries {
		h := entry.Value
		switch {
		case !p.fixed && h.rule != nil:
			h.rule = nil
			// Under fixed counts no success ends a streak, so scattered failures would look like an outage.
			h.forget(time.Now(), func(g *group) bool { return g.circuit == nil })
		case !p.fixed:
		case h.rule == nil:
			h.rule, h.closedAfter = &fixedRule{window: newWindow(p.Window), since: h.numbered, ended: h.numbered}, h.numbered
		default:
			h.rule.window.resize(p.Window)
		}
		h.force(b.forcedState(entry.Key))
	}
}

// setPolicy changes the open circuits in the same step, so that no call meets a mix of the old and the new.
func (b *Breaker) setPolicy(cfg Config) *policy {
	p := newPolicy(cfg)
	b.layer.Lock()
	defer b.layer.Unlock()
	b.policy.Store(p)
	b.layer.MaxWait = p.longestHold()
	for h := range b.troubled {
		h.forget(time.Now(), func(g *group) bool { return !p.narrow && g != &h.whole })
		for g := range h.allGroups {
			if g.circuit != nil {
				g.circuit.adopt(*p)
			}
		}
	}
	return p
}

// adopt times the circuit's hold and its rest as if they had begun under p.
func (c *circuit) adopt(p policy) {
	p.narrow = p.narrow && c.narrow      // one that fixed counts opened does not know which calls failed
	c.passed = min(c.passed, p.Probes-1) // only a probe closes it, so one must be left to send
	c.holdUntil = c.holdUntil.Add(max(0, p.HoldFor) - max(0, c.HoldFor))
	c.policy, c.probeAt = &p, c.restBegan.Add(p.rest(c.failedProbes, c.holdUntil.Sub(c.restBegan)))
	c.Review()
}

// resize keeps the counts, which grow old at the new pace.
func (w *window) resize(length time.Duration) {
	if period := length / windowBuckets; period != w.period {
		w.current()
		w.began, w.period, w.latest = time.Now().Add(-time.Duration(w.latest%windowBuckets)*period), period, w.latest%windowBuckets
	}
}
