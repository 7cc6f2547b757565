package reroute

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// idleLimit closes the connections of a clone that has been dropped.
	idleLimit = 90 * time.Second
	// At most maxDetours other addresses are dialled, for detourTimeout each, before the dialer has its way.
	maxDetours    = 2
	detourTimeout = time.Second
	// unreachableFor is how long an address that could not be dialled ranks behind those that fail requests.
	unreachableFor = time.Minute
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// clone returns a transport with the base's settings and none of its connections.
func (r *route) clone() *http.Transport {
	base := r.base.Transport
	c := base.Clone()
	if tls := c.TLSClientConfig; tls != nil {
		tls.NextProtos = slices.Clone(tls.NextProtos) // Clone shares it, and net/http appends to it
	}
	// The base's hook for HTTP/2 would put new connections into the base's own pool.
	if base.TLSNextProto["h2"] != nil {
		c.TLSNextProto, c.ForceAttemptHTTP2 = nil, true
	}
	if c.IdleConnTimeout <= 0 || c.IdleConnTimeout > idleLimit {
		c.IdleConnTimeout = idleLimit
	}
	switch {
	case c.DialContext != nil:
		c.DialContext = r.steer(c.DialContext)
	case c.Dial == nil: //nolint:staticcheck // a base that sets it must go on using it
		c.DialContext = r.steer(new(net.Dialer).DialContext)
	}
	return c
}

// steer makes dial prefer the addresses that have not failed. It resolves nothing itself: it watches
// dial look the name up, and interrupts it if it begins with a worse address than it could. So a dialer
// keeps its resolver and its rules, and one that goes to a proxy or a socket is left alone.
func (r *route) steer(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		if err != nil || !strings.EqualFold(host, r.hostname) {
			return dial(ctx, network, address)
		}
		watched, interrupt := context.WithCancel(ctx)
		defer interrupt()
		w := &dialWatch{route: r, port: port, interrupt: interrupt}
		conn, err := dial(httptrace.WithClientTrace(watched, w.trace()), network, address)
		better := w.end()
		if len(better) == 0 {
			return conn, err
		}
		if err == nil {
			_ = conn.Close()
		}
		for _, ip := range better {
			if conn, err := r.detour(ctx, dial, network, ip, port); err == nil {
				return conn, nil
			}
		}
		return dial(ctx, network, address)
	}
}

func (r *route) detour(ctx context.Context, dial dialFunc, network, ip, port string) (net.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, detourTimeout)
	defer cancel()
	conn, err := dial(limited, network, net.JoinHostPort(ip, port))
	if err != nil && ctx.Err() == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.addresses.avoid(ip, time.Now().Add(unreachableFor))
	}
	return conn, err
}

// dialWatch follows one dial up to its first connect.
type dialWatch struct {
	route     *route
	port      string
	interrupt context.CancelFunc

	mu       sync.Mutex
	ours     bool // the latest look-up is of the origin's name
	resolved []net.IPAddr
	decided  bool
	better   []string // than the dialer's choice
}

func (w *dialWatch) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		DNSStart: func(info httptrace.DNSStartInfo) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.ours = strings.EqualFold(info.Host, w.route.hostname)
		},
		DNSDone: func(info httptrace.DNSDoneInfo) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.ours {
				w.resolved = info.Addrs
			}
		},
		ConnectStart: w.connecting,
	}
}

func (w *dialWatch) connecting(_, address string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	chosen, port, _ := net.SplitHostPort(address)
	if w.decided || port != w.port || !slices.ContainsFunc(w.resolved, func(ip net.IPAddr) bool { return ip.String() == chosen }) {
		return
	}
	w.decided = true
	w.route.mu.Lock()
	ranked := w.route.addresses.rank(w.resolved, chosen)
	w.route.mu.Unlock()
	if w.better = ranked[:min(slices.Index(ranked, chosen), maxDetours)]; len(w.better) > 0 {
		w.interrupt()
	}
}

// end returns the addresses for which the dial was interrupted.
func (w *dialWatch) end() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.decided {
		w.route.mu.Lock()
		w.route.addresses.single = true // as far as this dialer shows
		w.route.mu.Unlock()
	}
	w.decided = true
	return w.better
}
