// Package reroute moves requests off a bad connection or address.
//
// An http.Transport cannot be told to avoid a connection, and closing one would cut its healthy
// streams. So an origin that fails gets a second pool of connections: a clone of the transport, which
// dials another of the name's addresses if there is one. Retries and hedges use that spare pool. If it
// answers while the current pool keeps failing, the two change places.
package reroute

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// maxOrigins bounds the origins that have a route. Any more use the base alone.
const maxOrigins = 256

// Transport sends through a base until an origin fails.
type Transport struct {
	base *http.Transport
	// connects says, for http and for https, whether the base has been seen to seek a connection. If it
	// has not, RegisterProtocol may have given the scheme to a transport that a clone would bypass.
	connects [2]atomic.Bool

	mu     sync.Mutex                        // held to replace routes
	routes atomic.Pointer[map[origin]*route] // nil while all is well; a stored map is never changed
}

type origin struct {
	host   string
	secure bool
}

// New returns a Transport over base, which it never changes.
func New(base *http.Transport) *Transport { return &Transport{base: base} }

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	// A second pool would exceed a cap on connections.
	if req.URL == nil || req.URL.Scheme != "https" && req.URL.Scheme != "http" || t.base.MaxConnsPerHost > 0 {
		return t.base.RoundTrip(req)
	}
	o := origin{req.URL.Host, req.URL.Scheme == "https"}
	connects := &t.connects[len(req.URL.Scheme)-len("http")]
	r, purpose := t.find(o), purposeOf(req.Context())
	if r == nil && purpose >= hedge && connects.Load() {
		r = t.add(o, req.URL.Hostname())
	}
	if r != nil {
		p := r.pick(purpose)
		resp, to, err := sendTraced(p.Transport, req, connects)
		v := judge(req, resp, err)
		if v == failed && err != nil && !to.connected {
			v = unconnected
		}
		r.report(p, to.addr, v)
		return resp, err
	}

	var (
		resp *http.Response
		to   peer
		err  error
	)
	if connects.Load() {
		resp, err = t.base.RoundTrip(req)
	} else {
		resp, to, err = sendTraced(t.base, req, connects)
	}
	if v := judge(req, resp, err); v != answered && connects.Load() {
		if r = t.add(o, req.URL.Hostname()); r != nil {
			r.report(r.base, to.addr, v)
		}
	}
	return resp, err
}

// CloseIdleConnections reaches the base and its clones.
func (t *Transport) CloseIdleConnections() {
	t.base.CloseIdleConnections()
	for _, r := range t.all() {
		r.closeIdle()
	}
}

func (t *Transport) all() map[origin]*route {
	if routes := t.routes.Load(); routes != nil {
		return *routes
	}
	return nil
}

func (t *Transport) find(o origin) *route {
	r := t.all()[o]
	if r == nil || !r.expired() {
		return r
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.store(t.unexpired())
	return nil
}

// add returns the route of o, or nil if there is no room for one.
func (t *Transport) add(o origin, hostname string) *route {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.all()[o]; r != nil {
		return r
	}
	routes := t.unexpired()
	if len(routes) < maxOrigins {
		routes[o] = newRoute(t.base, hostname)
	}
	t.store(routes)
	return routes[o]
}

func (t *Transport) unexpired() map[origin]*route {
	routes := map[origin]*route{}
	maps.Copy(routes, t.all())
	for o, r := range routes {
		if r.expired() {
			r.closeIdle()
			delete(routes, o)
		}
	}
	return routes
}

func (t *Transport) store(routes map[origin]*route) {
	if len(routes) == 0 {
		t.routes.Store(nil)
		return
	}
	t.routes.Store(&routes)
}

// peer is where a request was sent.
type peer struct {
	connected bool
	addr      string // the IP address, if the connection has one
}

func sendTraced(rt *http.Transport, req *http.Request, connects *atomic.Bool) (*http.Response, peer, error) {
	var to atomic.Pointer[peer]
	var rejected atomic.Bool
	traced := req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn:          func(string) { connects.Store(true) },
		GotConn:          func(info httptrace.GotConnInfo) { to.Store(&peer{true, ipOf(info.Conn)}) },
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { rejected.Store(isRejection(rt.TLSClientConfig, err)) },
	}))
	resp, err := rt.RoundTrip(traced)
	if err == nil && resp.Request == traced {
		resp.Request = req
	}
	if err != nil && rejected.Load() && to.Load() == nil && req.Context().Err() == nil {
		err = rejectionError{err}
	}
	return resp, *cmp.Or(to.Load(), new(peer)), err
}

func ipOf(conn net.Conn) string {
	if conn == nil {
		return ""
	}
	if addr, ok := conn.RemoteAddr().(*net.TCPAddr); ok && addr != nil {
		return (&net.IPAddr{IP: addr.IP, Zone: addr.Zone}).String()
	}
	return ""
}

// purpose is why a request is sent.
type purpose int

const (
	first purpose = iota
	retry         // or a breaker's probe
	hedge
	afterStall
)

type stalledKey struct{}

// AfterStall marks requests that follow a response body that timed out, which a Transport does not see.
func AfterStall(ctx context.Context) context.Context {
	return context.WithValue(ctx, stalledKey{}, true)
}

func purposeOf(ctx context.Context) purpose {
	switch kind := layer.KindOf(ctx); {
	case kind == transport.AttemptHedge:
		return hedge
	case kind == transport.AttemptFirst:
		return first
	case ctx.Value(stalledKey{}) != nil:
		return afterStall
	}
	return retry
}

// verdict is what an attempt says of its connection and address.
type verdict int

const (
	answered  verdict = iota
	abandoned         // by its caller, or by a hedge that won
	unconnected
	failed
	timedOut
)

func judge(req *http.Request, resp *http.Response, err error) verdict {
	if err == nil {
		switch resp.StatusCode {
		case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return failed
		}
		return answered
	}
	ctx := req.Context()
	deadline, limited := ctx.Deadline()
	var timeout net.Error
	switch {
	case layer.TimedOut(ctx), limited && !time.Now().Before(deadline), errors.As(err, &timeout) && timeout.Timeout():
		return timedOut
	case ctx.Err() != nil:
		return abandoned
	}
	return failed
}
