// Package timeline records where the time of a call goes. Package observe turns the records into what users see.
//
// A [Call] is a list of spans, which may overlap and leave gaps. Attempts are recorded at the base of a chain,
// and waits where they end. Backoffs, refusals and the names of fallback targets come from events.
package timeline

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// maxSpans bounds the spans of a call, those of the stacks nested in it included.
const maxSpans = 64

// used is set for good by the first timeline in the process. Until then, a call pays one load for each
// hook, and no search of its context.
var used atomic.Bool

// Kind is what a span's time was spent on.
type Kind int

// The kinds of span.
const (
	Wait Kind = iota
	Attempt
	Body
	Refusal
	// Substitute is an answer that no server sent for this call: a replay, or a last resort.
	Substitute
)

// Span is one stretch of a call. Its strings are short, and share no memory with the request.
type Span struct {
	Kind       Kind
	Start, End time.Time // End is zero while the span is running
	Reason     string
	Layer, Key string

	Host, Scope, Target string
	Status              int
	RequestID           string
	Connect             time.Duration
	// Err is not fit to be shown, since it may quote a URL or a header.
	Err error

	call   *Call
	hidden bool
}

// Record is a copy of what is known of a call.
type Record struct {
	Start, End           time.Time // of RoundTrip; End is zero while that is running
	Method, Host, Tenant string
	Status               int
	Err                  error
	Spans                []Span
	// Omitted counts the spans that there was no room for, the first of them at OmittedSince.
	Omitted      int
	OmittedSince time.Time
}

// Call is one RoundTrip that is being recorded. A call that is made within another shares its log.
type Call struct {
	// ID is shared by nested calls, by redirects, and by the calls of one Tracker.
	ID     uint64
	parent *Call
	ended  atomic.Bool

	*log
	record Record // without its spans
}

// log is the spans of a call. Its lock also guards the records of the calls that share it.
type log struct {
	mu    sync.Mutex
	spans []*Span
}

// NewID returns a random call id, which is never zero.
func NewID() uint64 { return max(1, rand.Uint64()) }

// CallOf returns the call that is being recorded with ctx, or nil.
func CallOf(ctx context.Context) *Call {
	if !used.Load() {
		return nil
	}
	c, _ := ctx.Value(callctx.TimelineKey{}).(*Call)
	return c
}

// Running reports whether c, which may be nil, has yet to return. Its context can outlive it, in
// Response.Request, and what is sent with that context afterwards is a new call.
func (c *Call) Running() bool { return c != nil && !c.ended.Load() }

// Begin starts to record a call, and returns the request to send. The caller must End the call.
func Begin(req *http.Request, id uint64) (*Call, *http.Request) {
	if !used.Load() {
		used.Store(true)
	}
	ctx := req.Context()
	c := &Call{ID: id, record: Record{
		Start: time.Now(), Method: own(cmp.Or(req.Method, http.MethodGet)), Host: hostOf(req), Tenant: own(transport.Tenant(ctx)),
	}}
	if outer := CallOf(ctx); outer.Running() {
		c.parent, c.log = outer, outer.log
	} else {
		c.log = new(log)
	}
	if !slices.Contains(transport.Observers(ctx), transport.Observer(listener{})) {
		ctx = transport.WithObservers(ctx, listener{})
	}
	return c, req.WithContext(context.WithValue(ctx, callctx.TimelineKey{}, c))
}

// End records what RoundTrip returned. Spans may still be added, by a download that resumes.
func (c *Call) End(ctx context.Context, resp *http.Response, err error) {
	now := time.Now()
	c.ended.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	if layer.EndedBy(ctx, err) {
		err = endingOf(ctx, err)
	}
	c.record.End, c.record.Status, c.record.Err = now, layer.Status(resp), err
	for _, s := range c.spans {
		if s.call == c && s.End.After(now) { // a backoff that was cut short
			s.End = now
		}
	}
}

// Record returns a copy of the call so far.
func (c *Call) Record() Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.record
	for _, s := range c.spans {
		if !s.hidden && s.call.isWithin(c) {
			r.Spans = append(r.Spans, *s)
		}
	}
	return r
}

func (c *Call) isWithin(outer *Call) bool {
	for c != nil && c != outer {
		c = c.parent
	}
	return c != nil
}

// add returns the span as it is stored, to be changed under the lock. If the log is full, it is stored nowhere.
func (c *Call) add(s Span) *Span {
	s.call = c
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.spans) < maxSpans {
		c.spans = append(c.spans, &s)
		return &s
	}
	for ; c != nil; c = c.parent {
		if c.record.Omitted++; c.record.Omitted == 1 {
			c.record.OmittedSince = s.Start
		}
	}
	return &s
}

// AddWait records that the call waited from start to end. c may be nil.
func (c *Call) AddWait(reason, layer, key string, start, end time.Time) {
	if c != nil && end.After(start) {
		c.add(Span{Kind: Wait, Start: start, End: end, Reason: own(reason), Layer: own(layer), Key: own(key)})
	}
}

// RecordWait implements callctx.WaitRecorder, for transport.RecordWait.
func (c *Call) RecordWait(d time.Duration) {
	now := time.Now()
	c.AddWait("custom layer", "", "", now.Add(-d), now)
}

// own returns a bounded copy of s. A host is a slice of its URL, which must not be kept.
func own(s string) string { return strings.Clone(keyed.Shorten(s)) }

func hostOf(req *http.Request) string {
	if req.URL == nil {
		return ""
	}
	return own(req.URL.Host)
}

// endingOf returns why ctx ended, or err if it has not. net/http reports an ended context in different ways
// over HTTP/1 and HTTP/2, and a cause may be another call's error.
func endingOf(ctx context.Context, err error) error {
	if limit, ok := context.Cause(ctx).(*transport.TimeoutError); ok { //nolint:errorlint // a wrapped one is another call's
		return limit
	}
	return cmp.Or(ctx.Err(), err)
}
