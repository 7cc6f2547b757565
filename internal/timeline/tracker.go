package timeline

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"
)

// maxCalls bounds the calls that one tracker keeps.
const maxCalls = 32

// Tracker collects the calls that are made with one context.
type Tracker struct {
	ID    uint64
	Start time.Time
	outer *Tracker // of an enclosing Track, which is told as well

	mu           sync.Mutex
	calls        []*Call
	omitted      int
	omittedSince time.Time
}

type trackerKey struct{}

// Track returns a tracker, and the context whose calls it collects.
func Track(ctx context.Context) (context.Context, *Tracker) {
	used.Store(true)
	t := &Tracker{ID: NewID(), Start: time.Now()}
	t.outer, _ = ctx.Value(trackerKey{}).(*Tracker)
	return context.WithValue(ctx, trackerKey{}, t), t
}

// TrackerOf returns the tracker of ctx, or nil.
func TrackerOf(ctx context.Context) *Tracker {
	if !used.Load() {
		return nil
	}
	t, _ := ctx.Value(trackerKey{}).(*Tracker)
	return t
}

// ErrPanicked stands for the result of a RoundTrip that did not return.
var ErrPanicked = errors.New("a layer panicked")

// RoundTrip records a call of send, at the top of a chain.
func (t *Tracker) RoundTrip(req *http.Request, send func(*http.Request) (*http.Response, error)) (resp *http.Response, err error) {
	c, req := Begin(req, t.ID)
	for ; t != nil; t = t.outer {
		t.add(c)
	}
	err = ErrPanicked
	defer func() { c.End(req.Context(), resp, err) }()
	// A chain beneath this one adds its spans to c, and is not a call of its own.
	return send(req.WithContext(context.WithValue(req.Context(), trackerKey{}, nil)))
}

// add keeps the first calls and the latest, whose result is that of the whole operation.
func (t *Tracker) add(c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.calls) == maxCalls {
		if t.omitted++; t.omitted == 1 {
			t.omittedSince = t.calls[maxCalls-1].Record().Start
		}
		t.calls = t.calls[:maxCalls-1]
	}
	t.calls = append(t.calls, c)
}

// Records returns a copy of the calls so far. Those that were not kept count as omitted spans of the last.
func (t *Tracker) Records() []Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	records := make([]Record, len(t.calls))
	for i, c := range t.calls {
		records[i] = c.Record()
	}
	if t.omitted > 0 {
		last := &records[maxCalls-1]
		last.Omitted, last.OmittedSince = last.Omitted+t.omitted, t.omittedSince
	}
	return records
}
