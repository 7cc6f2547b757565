package limiter

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/congestion"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// timedCall is an attempt whose latency is measured, and which is held to any cap of its host or endpoint.
type timedCall struct {
	caps   *caps
	call   *admit.Call
	host   *keyed.Entry[cappedHost]
	places [2]place // in its host's group, and in its endpoint's
	began  time.Time
}

// place is an attempt's constraint in one group.
type place struct {
	group  *cappedGroup
	ticket congestion.Ticket // zero unless it is counted as in flight
}

func (c *caps) claim(call *admit.Call) (admit.Claim, error) {
	if !c.alert.Load() && !call.OneIn(timedOneIn) && (c.timed.Load() >= timedAtFirst || c.timed.Add(1) > timedAtFirst) {
		return nil, nil
	}
	if c.off.Load() {
		return nil, nil
	}
	t := admit.NewClaim[timedCall](call)
	t.caps, t.call, t.began = c, call, time.Now()
	return t, nil
}

func (t *timedCall) Needs(dst []admit.Need) ([]admit.Need, error) {
	if req := t.call.Req; t.host == nil {
		if t.host = t.caps.hosts.Acquire(keyed.Key{Name: transport.ByHost(req), Scope: transport.Scope(req.Context())}); t.host == nil {
			return dst, nil
		}
		h, id, names := &t.host.Value, endpoint.Of(req.Method, req.URL.Path), endpoint.QueryNames(req.URL.RawQuery)
		t.places[0].group, t.places[1].group = &h.whole, h.endpoint(id.Route+names, id.Family+names)
	}
	places := t.placesInForce()
	if h := &t.host.Value; h.whole.Cap() > 0 && h.spares(t.places[1].group) {
		places = t.places[1:]
	}
	for i := range places {
		if p := &places[i]; p.group.Cap() > 0 && !t.caps.off.Load() {
			dst = append(dst, admit.Need{Queue: &p.group.queue, Constraint: p, Cost: 1})
		}
	}
	return dst, nil
}

func (t *timedCall) placesInForce() []place {
	if t.host.Value.exempts(t.places[1].group) {
		return t.places[1:]
	}
	return t.places[:]
}

func (t *timedCall) Answered() bool {
	call := t.call
	timedOut := isTimeout(call)
	if t.host == nil || !timedOut && (call.Resp == nil || call.Paced || call.Resp.StatusCode >= http.StatusBadRequest || call.Verdict().Kind != signal.Final) {
		return false // a refusal is quick however long the queue is
	}
	for _, e := range t.record(timedOut) {
		transport.Emit(call.Req, e)
	}
	return false
}

// isTimeout reports whether the caller, a timeout layer, the base or a gateway gave up on the server.
func isTimeout(call *admit.Call) bool {
	if call.Err == nil {
		return call.Resp != nil && call.Resp.StatusCode == http.StatusGatewayTimeout
	}
	var cause net.Error
	return (layer.TimedOut(call.Req.Context()) || errors.As(call.Err, &cause) && cause.Timeout()) && !call.TimedOutInQueue()
}

func (t *timedCall) record(timedOut bool) (events []transport.Event) {
	c, h := t.caps, &t.host.Value
	c.layer.Lock()
	defer c.layer.Unlock()
	now, sent := time.Now(), t.call.Sent
	if sent.IsZero() {
		sent = t.began
	}
	own := t.places[1].group
	usual := cmp.Or(own.usual, h.whole.usual)
	for _, p := range t.placesInForce() {
		g := p.group
		if timedOut {
			g.TimedOut(now, p.ticket, now.Sub(sent), g == &h.whole || h.isSlowAlone(g, sent))
		} else {
			g.Answered(now, p.ticket, now.Sub(sent), usual)
		}
		if timedOut || g.Cap() > 0 {
			c.alertUntil = now.Add(alertFor)
		}
		if limit, was := g.Cap(), g.announced; 5*max(limit-was, was-limit) > was {
			if g.queue.Key == "" {
				h.named++
				g.queue.Key = h.whole.queue.Key + "/slow-endpoint-" + strconv.Itoa(h.named)
			}
			g.announced = limit
			events = append(events, transport.Event{
				Kind: transport.EventQuota, Layer: adaptiveLayer, Key: g.queue.Key, Reason: fromTimeouts, MaxInFlight: limit, Remaining: -1, Queued: g.queue.Len(),
			})
		}
		g.queue.Wake()
	}
	slow := timedOut || h.whole.IsSlow(now.Sub(sent))
	if !slow || !timedOut && h.whole.Overtaken(sent) {
		own.addUsual(now.Sub(sent))
		h.whole.addUsual(now.Sub(sent))
	}
	h.notePace(own, slow)
	if alert := now.Before(c.alertUntil); alert != c.alert.Load() {
		c.alert.Store(alert)
	}
	return events
}

func (t *timedCall) End() {
	if t.host != nil {
		for i := range t.places {
			t.places[i].Refund(time.Time{}, 0)
		}
		t.host.Release()
	}
	*t = timedCall{}
}

func (p *place) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	return p.group.Wait(now), nil
}

func (p *place) Charge(now time.Time, _ float64, _ bool) { p.ticket = p.group.Send(now) }

func (p *place) Refund(time.Time, float64) {
	if p.ticket != 0 {
		p.group.Release(p.ticket)
		p.ticket = 0
		p.group.queue.Wake()
	}
}

func (p *place) Forecast(_ time.Time, ahead, cost float64) admit.Forecast {
	return admit.Forecast{Likely: time.Duration((ahead + cost) * float64(p.group.Gap()))}
}
