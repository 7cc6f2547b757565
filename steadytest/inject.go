package steadytest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing/iotest"

	"github.com/steady/steady/transport"
)

// Inject returns a layer that makes its first requests meet these faults, one each, and passes the rest on.
func Inject(faults ...Fault) transport.Middleware {
	faults = slices.Clone(faults)
	var requests atomic.Int64
	return InjectFunc(func(*http.Request) Fault {
		if n := requests.Add(1); n <= int64(len(faults)) {
			return faults[n-1]
		}
		return None
	})
}

// InjectFunc returns a layer that makes each request meet the fault that choose returns. choose may be
// called concurrently. Put the layer next to the base transport, where it stands for the server.
//
// [None], [LostReply], [ErrorAfterWork] and [CutShort] send the request on, and the other faults do not.
// CutShort breaks a body of unknown length after its first read.
func InjectFunc(choose func(*http.Request) Fault) transport.Middleware {
	return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			switch fault := choose(req); fault {
			case None:
				return next.RoundTrip(req)
			case LostReply, ErrorAfterWork, CutShort:
				resp, err := next.RoundTrip(req)
				if err != nil {
					return nil, err
				}
				return spoil(req, resp, fault)
			case Hang:
				closeBody(req)
				<-req.Context().Done()
				return nil, req.Context().Err()
			default:
				defer closeBody(req)
				return errorAnswer(req, fault), nil
			}
		})
	})
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

var errDropped = fmt.Errorf("steadytest: connection dropped: %w", io.ErrUnexpectedEOF)

// spoil applies a fault to the answer of work that is done.
func spoil(req *http.Request, resp *http.Response, fault Fault) (*http.Response, error) {
	if fault == CutShort && resp.ContentLength != 0 && resp.Body != http.NoBody {
		var kept io.Reader = &firstRead{r: resp.Body}
		if resp.ContentLength > 0 {
			kept = io.LimitReader(resp.Body, resp.ContentLength/2)
		}
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(kept, iotest.ErrReader(errDropped)), resp.Body}
		return resp, nil
	}
	_ = resp.Body.Close()
	if fault != ErrorAfterWork {
		return nil, errDropped
	}
	sent := *req
	sent.Body = nil // it belongs to the transport beneath now
	resp = errorAnswer(&sent, ServerError)
	resp.Request = req
	return resp, nil
}

// firstRead ends after one read of r.
type firstRead struct {
	r    io.Reader
	done bool
}

func (f *firstRead) Read(p []byte) (int, error) {
	if f.done {
		return 0, io.EOF
	}
	n, err := f.r.Read(p)
	f.done = n > 0
	return n, err
}

// errorAnswer is what a Provider would answer, so that the error has the shape of the path's vendor.
func errorAnswer(req *http.Request, fault Fault) *http.Response {
	var cfg Config
	if _, ok := builtIn(req); !ok {
		cfg.Handler = http.NotFoundHandler() // the fault keeps the request from reaching it
	}
	p, w := NewProvider(cfg), httptest.NewRecorder()
	p.Script(fault)
	p.ServeHTTP(w, req)
	resp := w.Result()
	resp.Request = req
	return resp
}
