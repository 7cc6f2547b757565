// Package reqbody lets a request's body be sent more than once, or looked at, in bounded memory.
package reqbody

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// DefaultLimit is how much of a body without GetBody is kept, unless a config says otherwise.
const DefaultLimit = 4 << 20

// declaredLimit is the default for recording a body of known length. The AWS SDK hides the Seek of
// what it uploads, and its parts are 5 or 8 MiB.
const declaredLimit = 16 << 20

// ErrGone means that the body cannot be sent again.
var ErrGone = errors.New("steady: the request body cannot be replayed")

// Replay gives each attempt of one call a reader of its own, one attempt after another. A transport
// may still be reading after its RoundTrip has returned, so a new reader shuts the one before it.
type Replay struct {
	req       *http.Request
	fetcher   *fetcher
	shared    *shared
	lease     *lease // of shared
	recording *recording
	once      bool
	finished  bool
}

// Start makes a zero Replay that of req, and returns the request to send first. Call Finish when no further
// attempt will be made. A body that has no GetBody and cannot seek is recorded as it streams, up to
// limit bytes. Zero means the default.
func (r *Replay) Start(req *http.Request, limit int64) *http.Request {
	r.req = req
	switch {
	case isEmpty(req), req.GetBody != nil && hasOwnReader(req):
		return req
	case req.GetBody != nil:
		r.fetcher = &fetcher{getBody: req.GetBody}
		return r.with(req.Context(), r.fetcher.lease(req.Body))
	}
	if source := rewinderOf(req.Body); source != nil {
		r.shared = newShared(source, req.Body)
		r.lease = r.shared.lease()
		return r.with(req.Context(), r.lease)
	}
	if limit == 0 {
		limit = max(DefaultLimit, min(req.ContentLength, declaredLimit))
	}
	if req.ContentLength > limit {
		r.once = true
		return req
	}
	r.recording = newRecording(req.Body, limit)
	first, _ := r.recording.rewind()
	return r.with(req.Context(), first)
}

// Possible reports whether Next can be expected to work.
func (r *Replay) Possible() bool {
	if r.shared != nil {
		return !r.lease.broken.Load()
	}
	return !r.once && (r.recording == nil || r.recording.intact())
}

// Next returns the request for another attempt, as a shallow copy with the given context.
func (r *Replay) Next(ctx context.Context) (*http.Request, error) {
	switch {
	case !r.Possible():
		return nil, ErrGone
	case isEmpty(r.req):
		return r.req.WithContext(ctx), nil
	case r.recording != nil:
		body, err := r.recording.rewind()
		if err != nil {
			return nil, err
		}
		return r.with(ctx, body), nil
	case r.shared != nil:
		if err := r.lease.revoke(ctx); err != nil {
			return nil, err
		}
		if err := r.shared.rewind(); err != nil {
			return nil, errors.Join(ErrGone, err)
		}
		r.lease = r.shared.lease()
		return r.with(ctx, r.lease), nil
	case r.fetcher == nil:
		r.fetcher = &fetcher{getBody: r.req.GetBody}
	}
	if err := r.fetcher.revoke(ctx); err != nil {
		return nil, err
	}
	body, err := r.fetcher.fetch()
	if err != nil {
		return nil, errors.Join(ErrGone, err)
	}
	return r.with(ctx, body), nil
}

// Finish lets the caller's body be closed as soon as the last attempt is done with it.
func (r *Replay) Finish() {
	if r.recording != nil {
		r.recording.finish()
	}
	if r.shared != nil && !r.finished {
		r.finished = true
		_ = r.shared.Close()
	}
}

func (r *Replay) with(ctx context.Context, body io.ReadCloser) *http.Request {
	req := r.req.WithContext(ctx)
	req.Body = body
	if r.fetcher != nil {
		req.GetBody = r.fetcher.fetch
	}
	return req
}

func isEmpty(req *http.Request) bool { return req.Body == nil || req.Body == http.NoBody }

// hasOwnReader reports whether the body is in memory and shares no reader with GetBody, as some
// SDKs' bodies do. Such a body is sent unwrapped, because net/http writes the headers in a packet of
// their own unless it recognises the reader.
func hasOwnReader(req *http.Request) bool {
	reader := memoryReader(req.Body)
	if reader == nil {
		return false
	}
	if slices.Contains(standardGetBodies[:], codeOf(req.GetBody)) {
		return true
	}
	spare, err := req.GetBody()
	if err != nil {
		return false
	}
	other := memoryReader(spare)
	if other == nil {
		_ = spare.Close()
	}
	return other != nil && other != reader
}

// standardGetBodies are the functions that http.NewRequest sets. Each returns a new reader in memory, so there
// is no need to call it and see.
var standardGetBodies = func() (codes [3]uintptr) {
	for i, body := range [...]io.Reader{bytes.NewReader([]byte{0}), bytes.NewBufferString("0"), strings.NewReader("0")} {
		if req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "", body); err == nil {
			codes[i] = codeOf(req.GetBody)
		}
	}
	return codes
}()

func codeOf(getBody func() (io.ReadCloser, error)) uintptr { return reflect.ValueOf(getBody).Pointer() }

// memoryReader returns the reader inside a body such as http.NewRequest makes, or nil.
func memoryReader(body io.ReadCloser) io.Reader {
	if !isNopCloser(body) {
		return nil
	}
	// Each type has a case of its own, since a conversion from one interface to another is slow.
	switch reader := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Reader:
		return reader
	case *bytes.Buffer:
		return reader
	case *strings.Reader:
		return reader
	}
	return nil
}

// io.NopCloser returns one type for a reader that has WriteTo, and another for the rest.
var (
	nopCloserType         = reflect.TypeOf(io.NopCloser(nil))
	nopCloserWriterToType = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))
)

func isNopCloser(body io.ReadCloser) bool {
	t := reflect.TypeOf(body)
	return t == nopCloserWriterToType || t == nopCloserType
}

// unwrapNopCloser returns the reader that was given to io.NopCloser, or else body itself.
func unwrapNopCloser(body io.ReadCloser) io.Reader {
	if !isNopCloser(body) {
		return body
	}
	reader, _ := reflect.TypeAssert[io.Reader](reflect.ValueOf(body).Field(0))
	return reader
}
