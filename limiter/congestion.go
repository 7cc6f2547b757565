package limiter

import (
	"cmp"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/congestion"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

const (
	// fromTimeouts is the Source of a cap that caps has found.
	fromTimeouts = "timeouts"
	// While no call times out, the first timedAtFirst calls are timed, and then one in timedOneIn. That is
	// enough to know a server's usual speed, and spares most calls the clock.
	timedAtFirst, timedOneIn = 256, 16
	// alertFor is how long after a timeout every call is timed.
	alertFor = 5 * time.Minute
	// maxCappedHosts and maxCappedEndpoints bound the hosts that are timed, and the endpoints of each.
	maxCappedHosts, maxCappedEndpoints = 1024, 64
	// maxDelayed is how many families must be delayed for the whole host to be.
	maxDelayed = 8
)

// caps is the part of an Adaptive that caps the calls in flight to a server that only slows down. Each host
// and scope has a controller, and so has each endpoint, for when it alone is slow.
type caps struct {
	disabled bool
	off      atomic.Bool // by a reload
	layer    admit.Layer // its lock guards the rest
	hosts    *keyed.Map[cappedHost]

	alert      atomic.Bool // a call has timed out lately
	alertUntil time.Time
	timed      atomic.Int32
}

type cappedHost struct {
	whole     cappedGroup
	endpoints map[uint64]*cappedGroup
	delayed   []uint64 // the families of the calls that have been delayed since the last quick answer with no cap
	named     int      // endpoints that have had a cap; a key has that number in it, and never a path
}

type cappedGroup struct {
	congestion.Controller
	queue     admit.Queue
	family    uint64
	announced int // the cap, as the last event gave it
	// usual is the moving average of its answers that met no queue at the host.
	usual time.Duration
	// delayed says that an endpoint's latest call was slow or timed out, or that one has since its host was capped.
	delayed bool
}

func newCaps(cfg AdaptiveConfig) *caps {
	c := &caps{disabled: cfg.NoCap}
	c.layer = admit.Layer{Claim: c.claim, Name: adaptiveLayer, WaitReason: "learned cap", MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue}
	c.hosts = keyed.NewInPlace(maxCappedHosts, func(key keyed.Key, h *cappedHost) {
		h.whole.queue = admit.Queue{Layer: &c.layer, Key: key.String()}
	}, func(h *cappedHost) bool { return !c.alert.Load() || h.whole.Cap() == 0 })
	return c
}

func (c *caps) wrap(next http.RoundTripper) http.RoundTripper {
	if c.disabled {
		return next
	}
	return c.layer.Wrap(next)
}

func (c *caps) appendStates(states []transport.State) []transport.State {
	if c.off.Load() {
		return states
	}
	for _, entry := range c.hosts.Entries() {
		c.layer.Lock()
		states = entry.Value.whole.appendState(states, entry.Key.Name)
		for _, g := range entry.Value.endpoints {
			states = g.appendState(states, entry.Key.Name)
		}
		c.layer.Unlock()
	}
	return states
}

func (g *cappedGroup) appendState(states []transport.State, host string) []transport.State {
	if g.Cap() == 0 {
		return states
	}
	return append(states, transport.State{
		Layer: adaptiveLayer, Key: g.queue.Key, Host: host, Source: fromTimeouts, MaxInFlight: g.Cap(), InFlight: g.InFlight(),
		Remaining: float64(max(0, g.Cap()-g.InFlight())), Queued: g.queue.Len(), MaxQueue: g.queue.Layer.Capacity(),
	})
}

// exempts reports whether endpoint g has no part in the host's cap. Calls that outlast their own deadline or the
// others' even with no queue, as long polls do, would keep every place and say nothing of the queue.
func (h *cappedHost) exempts(g *cappedGroup) bool {
	return g.LateAnyway() || h.whole.Cap() > 0 && g.usual > h.whole.Timeout()
}

// spares reports whether the host's cap lets the calls of endpoint g by, since they have shown no sign of the
// queue. The first that is slow ends that. Until then they also test the cap, as quick answers count against it.
// Where ids are words every call is a new endpoint, so a new one goes by its family.
func (h *cappedHost) spares(g *cappedGroup) bool {
	return !g.delayed && (g.usual > 0 || len(h.delayed) < maxDelayed && !slices.Contains(h.delayed, g.family))
}

// notePace records whether a call of endpoint g was slow or timed out. Under a cap, a quick one proves nothing.
func (h *cappedHost) notePace(g *cappedGroup, slow bool) {
	switch {
	case slow:
		if g.delayed = true; len(h.delayed) < maxDelayed && !slices.Contains(h.delayed, g.family) {
			h.delayed = append(h.delayed, g.family)
		}
	case h.whole.Cap() == 0:
		g.delayed, h.delayed = false, h.delayed[:0]
	}
}

func (g *cappedGroup) addUsual(took time.Duration) {
	const over = 8
	g.usual = cmp.Or(g.usual, took)
	g.usual += (took - g.usual) / over
}

// isSlowAlone reports whether no cap of the host holds g, and another endpoint has been quick since t.
func (h *cappedHost) isSlowAlone(g *cappedGroup, t time.Time) bool {
	for _, other := range h.endpoints {
		if other != g && other.QuickSince(t) {
			return h.whole.Cap() == 0 || h.exempts(g)
		}
	}
	return false
}

// endpoint returns the group of a route, for which it drops one with no cap if it must.
func (h *cappedHost) endpoint(route, family uint64) *cappedGroup {
	if g := h.endpoints[route]; g != nil {
		return g
	}
	for other, g := range h.endpoints {
		if len(h.endpoints) >= maxCappedEndpoints && g.Cap() == 0 {
			delete(h.endpoints, other)
		}
	}
	if h.endpoints == nil {
		h.endpoints = map[uint64]*cappedGroup{}
	}
	g := &cappedGroup{family: family, queue: admit.Queue{Layer: h.whole.queue.Layer}}
	if len(h.endpoints) < maxCappedEndpoints {
		h.endpoints[route] = g
	}
	return g
}
