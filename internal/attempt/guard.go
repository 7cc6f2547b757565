package attempt

import (
	"hash/maphash"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/steady/steady/internal/conntrace"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reroute"
	"github.com/steady/steady/transport"
)

// maxResends bounds the sends that follow an HTTP/2 server's statement that it did not process the request.
const maxResends = 2

// Guard stops net/http from repeating a write on a guess. Over HTTP/2 it resends any request that has
// a GetBody after the server resets the stream with PROTOCOL_ERROR, which proves nothing. So the guard
// hides GetBody, and itself resends where there is proof. A transport of any other type is returned
// as it is, since it may need GetBody for ends of its own.
//
// The guard sends through package reroute, which also needs the *http.Transport itself.
func Guard(rt http.RoundTripper) http.RoundTripper {
	if base, ok := layer.Bare(rt).(*http.Transport); ok {
		return &guard{Transport: reroute.New(base), seed: maphash.MakeSeed()}
	}
	return rt
}

type guard struct {
	*reroute.Transport
	seed maphash.Seed
	// http1 has the hashes of origins that last answered in HTTP/1. They keep their GetBody, with which
	// net/http moves a request off a stale connection that it wrote nothing to.
	http1 [256]atomic.Uint64
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return g.Transport.RoundTrip(req)
	}
	if !layer.IsRead(req) {
		req = hideBlankKeys(req)
	}
	origin := maphash.String(g.seed, req.URL.Host) + uint64(len(req.URL.Scheme)) // http or https
	slot := &g.http1[origin%uint64(len(g.http1))]
	knownHTTP1 := slot.Load() == origin
	send := g.Transport.RoundTrip
	if !knownHTTP1 && req.GetBody != nil && transport.RepeatableOf(req) == transport.RepeatNever {
		send = g.sendOnProofOnly
	}
	resp, err := send(req)
	switch isHTTP1 := err == nil && resp.ProtoMajor == 1; {
	case isHTTP1 && !knownHTTP1 && len(req.Header["Upgrade"]) == 0: // an upgrade is never offered HTTP/2
		slot.Store(origin)
	case err == nil && !isHTTP1 && knownHTTP1:
		slot.Store(0)
	}
	return resp, err
}

// hideBlankKeys keeps net/http from taking an empty header for a key, and so resending a write whose
// connection died. It knows the header only in its canonical spelling, and servers know it in any.
func hideBlankKeys(req *http.Request) *http.Request {
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		values := req.Header[name]
		if len(values) == 0 || strings.TrimSpace(values[0]) != "" || transport.RepeatableOf(req) != transport.RepeatNever {
			continue
		}
		req = req.WithContext(req.Context())
		req.Header = maps.Clone(req.Header)
		delete(req.Header, name)
		lower := strings.ToLower(name)
		req.Header[lower] = slices.Concat(req.Header[lower], values)
	}
	return req
}

func (g *guard) sendOnProofOnly(req *http.Request) (*http.Response, error) {
	body := req.Body
	for resends := 0; ; resends++ {
		once := *req
		once.Body, once.GetBody = body, nil
		resp, err := g.Transport.RoundTrip(&once)
		if err == nil || resends == maxResends || !unprocessed(err) {
			return resp, err
		}
		var gone error
		if body, gone = req.GetBody(); gone != nil {
			return nil, err
		}
		conntrace.Discount(req.Context())
	}
}
