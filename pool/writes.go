package pool

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// history is what a call's retries need to know of its earlier attempts. The lock guards it.
type history struct {
	pool         *Pool
	method, path string

	failed []*health
	ranAt  string // the name of the member at which the write may have run
	// lost is set if the write may have run, and the way back to its member is not known.
	lost error
}

var errLost = errors.New("steady: pool cannot repeat a write that may have run, since a layer has hidden at which member")

// historyOf finds the history in the result that the retry layer passes on, or else begins one.
func (p *Pool) historyOf(req *http.Request) *history {
	fresh := &history{pool: p, method: req.Method, path: req.URL.Path, lost: layer.UnknownOutcome(req.Context())}
	previous := layer.PreviousOf(req.Context())
	if previous == nil {
		return fresh
	}
	var (
		found   *history
		carrier *memberError
	)
	if errors.As(previous.Err, &carrier) {
		found = carrier.history
	} else if previous.Resp != nil {
		if v := p.visitOf(previous.Resp.Request); v != nil {
			found = v.call.history
		}
	}
	switch {
	case found == nil && fresh.lost == nil && transport.OutcomeOf(previous.Resp, previous.Err).MayHaveRun:
		fresh.lost = errLost
	case found != nil && found.pool == p && found.method == req.Method && found.path == req.URL.Path:
		return found
	}
	return fresh
}

func (h *history) add(failed *health) {
	if !slices.Contains(h.failed, failed) && len(h.failed) < maxSkipped {
		h.failed = append(h.failed, failed)
	}
}

// keyOf returns the hash of a write's idempotency key, or zero if it has none in a header that can be told.
func keyOf(req *http.Request) uint64 {
	if !attempt.IsKeyedWrite(req) {
		return 0
	}
	var first, key string
	custom := layer.KeyHeader(req.Context())
	for name, values := range req.Header {
		lower := strings.ToLower(name)
		isKey := strings.Contains(lower, "idempoten") || lower == "paypal-request-id" || strings.EqualFold(name, custom)
		if isKey && len(values) > 0 && strings.TrimSpace(values[0]) != "" && (first == "" || name < first) {
			first, key = name, values[0]
		}
	}
	if key == "" {
		return 0
	}
	return stableHash(key)
}

// isBound reports whether the call has one member to go to, full or not.
func (c *call) isBound() bool {
	return !c.free && (c.key != 0 || c.history.ranAt != "" || c.history.lost != nil)
}

// home is the one member that a bound call can use: the one at which it may have run. A new idempotency key goes
// by its hash, so that another process, or this one after a restart, would send it to the same member. It needs
// the lock.
func (c *call) home(now time.Time) (*member, error) {
	s, name := c.pool.set.Load(), c.history.ranAt
	if name == "" && c.key != 0 {
		name = c.pool.pins.memberOf(c.key)
	}
	notSkipped := func(m *member) bool { return !slices.Contains(c.skipped, m.health) }
	m := s.byName[name]
	switch {
	case m != nil:
	case name != "":
		return nil, &transport.Refusal{Layer: layerName, Key: name, Err: ErrMemberGone}
	case c.history.lost != nil && len(s.members) > 1:
		return nil, c.history.lost
	default:
		m = s.highest(c.key, func(m *member) bool { return notSkipped(m) && (m.reason == paused || c.fitnessOf(m, now) <= secondary) })
		if m == nil {
			m = s.highest(c.key, notSkipped)
		}
	}
	if m == nil || !notSkipped(m) {
		return nil, cmp.Or(c.refusal, errLost)
	}
	return m, nil
}

// settle records where a write may have run, and reports whether the call is free to go to another member.
// It needs the lock.
func (v *visit) settle(outcome transport.Outcome) (mayLeave bool) {
	c := v.call
	switch {
	case c.free:
		return true
	case v.sent != nil && outcome.MayHaveRun:
		c.history.ranAt = v.member.name
	case v.committed && c.key != 0:
		v.pool.pins.release(c.key)
	}
	return c.history.ranAt == "" && (c.key == 0 || v.pool.pins.memberOf(c.key) == "")
}

// pins remembers the member of each of the latest idempotency keys. It has two generations, and drops the
// older when the newer is full. So it holds between limit and twice as many.
type pins struct {
	limit        int
	newer, older map[uint64]pin
}

type pin struct {
	member string
	holds  int // attempts that are under way or may have run
}

func (p *pins) get(key uint64) pin {
	if found, ok := p.newer[key]; ok {
		return found
	}
	return p.older[key]
}

func (p *pins) memberOf(key uint64) string { return p.get(key).member }

func (p *pins) hold(key uint64, member string) { p.put(key, pin{member, p.get(key).holds + 1}) }

// release follows an attempt that provably did not run.
func (p *pins) release(key uint64) {
	held := p.get(key)
	held.holds--
	p.put(key, held)
}

func (p *pins) put(key uint64, value pin) {
	delete(p.older, key)
	if delete(p.newer, key); value.holds <= 0 {
		return
	}
	if p.newer == nil || len(p.newer) >= p.limit {
		p.newer, p.older = map[uint64]pin{}, p.newer
	}
	p.newer[key] = value
}
