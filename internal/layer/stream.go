package layer

import (
	"context"
	"net/http"
	"sync"

	"github.com/steady/steady/transport"
)

// Stream lets a layer that reads a stream's format tell the layers above how the stream ended. Its
// status is 200 even if it later breaks off or reports an overload.
type Stream struct {
	mu            sync.Mutex
	watchers      []func(failed bool)
	ended, failed bool
}

// streamKey has the response in it, so that a call that inherits the context finds nothing.
type streamKey struct{ *http.Response }

// Mark makes s the Stream of resp, which is the answer to req.
func (s *Stream) Mark(req *http.Request, resp *http.Response) {
	outcome := transport.OutcomeOf(resp, nil)
	if resp.Request != nil {
		req = resp.Request
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), streamKey{resp}, s))
	_, _ = outcome.Record(resp, nil) // the record belonged to the request that was replaced
}

// End tells the watchers. failed means that the server is to blame. Call it once.
func (s *Stream) End(failed bool) {
	s.mu.Lock()
	watchers := s.watchers
	s.watchers, s.ended, s.failed = nil, true, failed
	s.mu.Unlock()
	for _, ended := range watchers {
		ended(failed)
	}
}

// StreamOf returns nil unless resp, which may be nil, is marked.
func StreamOf(resp *http.Response) *Stream {
	if resp == nil || resp.Request == nil {
		return nil
	}
	s, _ := resp.Request.Context().Value(streamKey{resp}).(*Stream)
	return s
}

// OnEnd calls ended once, on any goroutine, when the stream has ended. That may be now.
func (s *Stream) OnEnd(ended func(failed bool)) {
	s.mu.Lock()
	over, failed := s.ended, s.failed
	if !over {
		s.watchers = append(s.watchers, ended)
	}
	s.mu.Unlock()
	if over {
		ended(failed)
	}
}
