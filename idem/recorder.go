package idem

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// closeGrace is how long Close lets the rest of a body arrive. Decoders stop at the end of their value,
// and stream readers at the last event, just before the EOF that shows an answer to be whole.
const closeGrace = 250 * time.Millisecond

const recorderChunk = 4 << 10

// recorder reads an answer ahead of its caller, who gets each byte as it arrives. So the duplicates do
// not depend on how fast the first caller reads, or on whether it does. Its goroutine ends with the
// body, or at MaxAnswer.
type recorder struct {
	lease *lease
	// The transport fills in trailers during a Read, so the caller is given a response of its own.
	upstream, given *http.Response
	filled          chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	data    []byte // only ever appended to
	offset  int
	filling bool
	err     error // that ended the filling; nil if the limit did
	closed  bool
}

// recordAnswer returns the response for the first caller, and ends l when its body has ended.
func recordAnswer(resp *http.Response, l *lease) *http.Response {
	answer := &record{state: answered, holder: l.own.holder, payload: l.payload, status: resp.StatusCode, header: shareable(resp.Header)}
	if resp.Body == nil || resp.Body == http.NoBody {
		answer.trailer = shareable(resp.Trailer)
		l.end(answer)
		return resp
	}
	given := *resp
	r := &recorder{lease: l, upstream: resp, given: &given, filled: make(chan struct{}), filling: true}
	r.changed.L = &r.mu
	given.Body, given.Trailer = r, resp.Trailer.Clone()
	go r.fill(answer)
	return &given
}

// shareable is a copy of h without what belongs to one caller or one connection.
func shareable(h http.Header) http.Header {
	h = h.Clone()
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		switch http.CanonicalHeaderKey(name) {
		case "Set-Cookie", "Set-Cookie2", "Authentication-Info", "Connection", "Keep-Alive":
			return true
		}
		return false
	})
	return h
}

func (r *recorder) fill(answer *record) {
	defer close(r.filled)
	var (
		chunk = make([]byte, recorderChunk)
		limit = r.lease.cfg.MaxAnswer
		size  int64
		err   error
	)
	for err == nil && size <= limit {
		var n int
		n, err = r.readUpstream(chunk)
		size += int64(n)
		r.update(func() { r.data = append(r.data, chunk[:n]...) })
	}
	// The lease ends before the caller sees EOF, so that a program may exit as soon as it has.
	if r.isWhole(size, err) && size <= limit {
		answer.body, answer.trailer = r.data, shareable(r.upstream.Trailer)
		r.lease.end(answer)
	} else {
		r.lease.end(answer.withoutAnswer())
	}
	r.update(func() { r.filling, r.err = false, err })
}

func (r *recorder) readUpstream(into []byte) (_ int, err error) {
	defer recoverAs(&err, "reading the response body")
	return r.upstream.Body.Read(into)
}

// isWhole takes neither an error that wraps EOF, nor a context's cause, for the end of the body.
func (r *recorder) isWhole(size int64, err error) bool {
	return err == io.EOF && !r.lease.endedBy(err) && size >= r.upstream.ContentLength //nolint:errorlint // see above
}

func (r *recorder) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Broadcast()
}

func (r *recorder) Read(into []byte) (int, error) {
	n, err := r.readRecorded(into)
	if n == 0 && err == nil && len(into) > 0 {
		n, err = r.upstream.Body.Read(into)
	}
	if errors.Is(err, io.EOF) && len(r.upstream.Trailer) > 0 {
		if r.given.Trailer == nil {
			r.given.Trailer = http.Header{}
		}
		maps.Copy(r.given.Trailer, r.upstream.Trailer)
	}
	return n, err
}

func (r *recorder) readRecorded(into []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.filling && !r.closed && r.offset == len(r.data) {
		r.changed.Wait()
	}
	switch {
	case r.closed:
		return 0, http.ErrBodyReadAfterClose
	case r.offset == len(r.data):
		return 0, r.err
	}
	n := copy(into, r.data[r.offset:])
	r.offset += n
	return n, nil
}

func (r *recorder) Close() error {
	r.update(func() { r.closed = true })
	select {
	case <-r.filled:
	case <-time.After(closeGrace):
		// First, because a body that is closed under a Read may give it an EOF.
		r.lease.end(r.lease.unknownOutcome(r.upstream.StatusCode))
	}
	return r.upstream.Body.Close()
}
