package timeline

import (
	"context"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// listener is the observer that adds to a call what its events say. It has no state, so a context needs only one.
type listener struct{}

func (listener) Observe(ctx context.Context, e transport.Event) {
	c := CallOf(ctx)
	if c == nil {
		return
	}
	switch now := time.Now(); e.Kind {
	case transport.EventRetry:
		c.AddWait("backoff", e.Layer, "", now, now.Add(e.Duration))
	case transport.EventRefusal:
		c.add(Span{
			Kind: Refusal, Start: now, End: now, Layer: own(e.Layer), Key: own(e.Key), Host: own(e.Host), Scope: own(e.Scope), Err: e.Err,
		})
	case transport.EventReplay:
		c.add(Span{Kind: Substitute, Start: now, End: now, Reason: "replay", Layer: own(e.Layer), Status: e.Status})
	case transport.EventFallback:
		if e.Key == layer.LastResort {
			c.add(Span{Kind: Substitute, Start: now.Add(-e.Duration), End: now, Reason: "last resort", Layer: own(e.Layer), Status: e.Status})
		} else {
			c.nameTarget(own(e.Key))
		}
	}
}

// nameTarget gives the name of a fallback target, which is reported after its attempts, to those that have none.
func (c *Call) nameTarget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.spans {
		if (s.Kind == Attempt || s.Kind == Refusal) && s.Target == "" && s.call.isWithin(c) {
			s.Target = name
		}
	}
}
