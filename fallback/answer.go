package fallback

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
)

// LastResort is the [Answer.Target] of an answer that [Config.LastResort] made.
const LastResort = layer.LastResort

// An answer's origin travels in its headers, which SDKs expose and caches keep.
const (
	targetHeader   = layer.TargetHeader
	degradedHeader = "Steady-Degraded"
)

// Answer says where a response came from.
type Answer struct {
	// Target is the name of the target that answered, or [LastResort].
	Target string
	// Degraded is set unless that was the first target.
	Degraded bool
}

// AnswerOf reads the headers Steady-Target and Steady-Degraded, which the layer sets on a response.
// Behind an SDK that hides headers, use [Track].
func AnswerOf(h http.Header) Answer {
	return Answer{Target: h.Get(targetHeader), Degraded: h.Get(degradedHeader) == "true"}
}

type trackKey struct{}

// Track returns a context, and a function that gives the Answer of the latest call made with it. That
// is zero until a call has ended, and after one that ended with no response. A call that no fallback
// layer covers leaves it as it was, so take a new context for each call.
func Track(ctx context.Context) (context.Context, func() Answer) {
	latest := new(atomic.Pointer[Answer])
	latest.Store(new(Answer))
	return context.WithValue(ctx, trackKey{}, latest), func() Answer { return *latest.Load() }
}

// publish tells the caller that a is the origin of resp, which may be nil.
func (a Answer) publish(ctx context.Context, resp *http.Response) {
	if resp == nil {
		a = Answer{}
	} else {
		a = a.over(AnswerOf(resp.Header))
		resp.Header.Set(targetHeader, a.Target)
		if a.Degraded {
			resp.Header.Set(degradedHeader, "true")
		}
	}
	if latest, ok := ctx.Value(trackKey{}).(*atomic.Pointer[Answer]); ok {
		tracked := a
		latest.Store(&tracked)
	}
}

// over adds what a fallback layer further down has said, so that this one never hides it.
func (a Answer) over(inner Answer) Answer {
	if inner == (Answer{Target: LastResort, Degraded: true}) {
		return inner
	}
	a.Degraded = a.Degraded || inner.Degraded
	return a
}

// Respond returns a response for a last resort to give. It is marked Cache-Control: no-store, so that
// it does not outlast the outage.
func Respond(status int, contentType string, body []byte) *http.Response {
	return &http.Response{
		StatusCode:    status,
		Header:        http.Header{"Content-Type": {contentType}, "Cache-Control": {"no-store"}},
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(bytes.NewReader(body)),
	}
}

// complete fills in what a response that was not read from a connection may lack.
func complete(resp *http.Response, req *http.Request) {
	if resp.StatusCode == 0 {
		resp.StatusCode = http.StatusOK
	}
	if resp.Status == "" {
		resp.Status = fmt.Sprintf("%d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	if resp.Proto == "" {
		resp.Proto, resp.ProtoMajor, resp.ProtoMinor = "HTTP/1.1", 1, 1
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if resp.Request == nil {
		resp.Request = req
	}
}
