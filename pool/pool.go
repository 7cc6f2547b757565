// Package pool spreads calls over the members of one service: API keys, deployments, regions or replicas.
//
// A call goes to a member that has room under the limits beneath the pool, and of those to one with few
// calls in flight and a low latency. When all are full it waits in one queue for the whole pool, and takes
// the first that frees. A member that is dead, hung, revoked, out of credit or cutting its streams is set
// aside, tried again with backoff, and eased back in.
//
// A write that may have run stays with its member, and so does an idempotency key. No member gets another's
// credential.
//
// A pool belongs beneath retries and directly above the breaker and the limiters, which is where
// steady.Config.Pools puts it.
package pool

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/rewrite"
	"github.com/steady/steady/transport"
)

const layerName = "pool"

// ErrMemberGone is the reason in the [transport.Refusal] of a write that may have run at a member which
// has since been removed. No other member can be trusted not to run it again.
var ErrMemberGone = errors.New("the write may have run at a member that has left the pool")

// Pool is the layer. Transports that it wraps share its members and its queue.
type Pool struct {
	base    *url.URL
	maxBody int64
	set     atomic.Pointer[set] // stored under the lock

	// The layer's lock guards the rest, and the members' health.
	layer admit.Layer
	lanes map[laneID]*lane
	open  admit.Queue // of the attempts that have found room; none ever waits in it
	pins  pins
	peers peers
}

// New returns a Pool. It panics with the error of [Config.Validate].
func New(cfg Config) *Pool {
	check.Must(cfg.Validate())
	p := &Pool{maxBody: cmp.Or(cfg.MaxBody, reqbody.DefaultLimit), lanes: map[laneID]*lane{}, pins: pins{limit: cmp.Or(cfg.MaxKeys, keyed.DefaultMax)}}
	p.base, _ = rewrite.ParseBase(cfg.BaseURL)
	p.layer = admit.Layer{Claim: p.claim, Name: layerName, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue}
	p.open.Layer = &p.layer
	p.set.Store(new(set))
	p.replace(newSet(p.base, cfg.Members))
	return p
}

// SetMembers replaces [Config.Members], also for the calls that are waiting. Calls in flight go on. A member
// whose Name, BaseURL and Header are unchanged keeps its health. If a member is bad, nothing changes.
func (p *Pool) SetMembers(members ...Member) error {
	if err := check.Config("pool.SetMembers", checkMembers(p.base, members)...); err != nil {
		return err
	}
	p.replace(newSet(p.base, members))
	return nil
}

func (p *Pool) replace(s *set) {
	p.layer.Lock()
	defer p.layer.Unlock()
	s.inherit(p.set.Load())
	p.set.Store(s)
	p.peers.allReject = false
	if !slices.ContainsFunc(s.members, (*member).isActive) {
		for _, m := range s.members {
			m.restore(time.Time{})
		}
	}
	for _, l := range p.lanes {
		l.forget()
		l.queue.WakeUsers() // those who wait for what was a sole member's limit may now go elsewhere
	}
	p.wakeLanes()
}

// Snapshot returns the state of the pool's queue, and then of each member. The Breaker of a member that is
// set aside is "open", and its Source says why. Their quotas are in the snapshots of the layers beneath.
func (p *Pool) Snapshot() []transport.State {
	p.layer.Lock()
	defer p.layer.Unlock()
	queue := transport.State{Layer: layerName, Key: p.key(), Host: p.base.Host, Remaining: -1, MaxQueue: p.layer.Capacity()}
	for _, l := range p.lanes {
		queue.Queued += l.queue.Len()
	}
	states, now := []transport.State{queue}, time.Now()
	for _, m := range p.set.Load().members {
		state := transport.State{Layer: layerName, Key: m.name, Host: m.host, Breaker: "closed", Remaining: -1, InFlight: m.inFlight}
		if !m.isActive() {
			state.Breaker, state.Source, state.RetryAfter = "open", string(m.reason), max(0, m.until.Sub(now))
		}
		states = append(states, state)
	}
	return states
}

// key stands for the whole pool in events and refusals.
func (p *Pool) key() string { return p.base.Host + "/*" }

var _ transport.Middleware = (*Pool)(nil)

// Wrap implements [transport.Middleware]. Where pools are next to one another, a call belongs to the first
// whose BaseURL covers it.
func (p *Pool) Wrap(next http.RoundTripper) http.RoundTripper {
	t := &roundTripper{Pool: p, Inner: layer.Over(attempt.Guard(layer.Over(next).Next))}
	t.beneath = t.Next
	if sibling, ok := next.(*roundTripper); ok {
		t.beneath = sibling.beneath
	}
	t.admission = p.layer.Above(t.beneath, sender{t.Inner, p})
	return t
}

type roundTripper struct {
	*Pool
	layer.Inner
	beneath   http.RoundTripper // the layers that members' requests pass
	admission http.RoundTripper // where an attempt gets its member
}

func (t *roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Response != nil {
		return t.follow(req)
	}
	if _, covered := rewrite.PathWithin(t.base, req.URL); !covered {
		return t.Next.RoundTrip(req)
	}
	c, out, err := t.newCall(layer.TrackWaits(req))
	if err != nil {
		return transport.Outcome{}.Record(nil, err)
	}
	defer c.end()
	for out != nil && c.try(out) {
		out = c.again()
	}
	return c.finish()
}

func (p *Pool) route(m *member, home *url.URL) rewrite.Route {
	return rewrite.Route{Rule: &m.rule, ClientBase: p.base, Home: home, MaxBody: p.maxBody}
}
