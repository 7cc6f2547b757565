package idem

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/transport"
)

const replayedHeader = "Idempotent-Replayed"

// Replayed reports whether resp is the answer to an earlier call. It goes by the header
// "Idempotent-Replayed: true", which a [Dedupe] sets as Stripe does.
func Replayed(resp *http.Response) bool {
	return strings.EqualFold(resp.Header.Get(replayedHeader), "true")
}

// replay answers the call with a response that shares nothing writable with any other.
func (c *call) replay(r *record) (*http.Response, error) {
	if c.req.Body != nil {
		_ = c.req.Body.Close()
	}
	resp := &http.Response{
		Status: fmt.Sprintf("%d %s", r.status, http.StatusText(r.status)), StatusCode: r.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(r.body)), ContentLength: int64(len(r.body)),
		Request: c.req,
	}
	maps.Copy(resp.Header, r.header.Clone())
	resp.Header.Set(replayedHeader, "true")
	if len(r.trailer) > 0 {
		resp.Trailer, resp.ContentLength = r.trailer.Clone(), -1
	}
	if !strings.Contains(strings.ToLower(c.req.Header.Get("Accept-Encoding")), "gzip") {
		inflate(resp)
	}
	transport.Emit(c.req, transport.Event{Kind: transport.EventReplay, Layer: dedupeLayer, Status: r.status, Duration: time.Since(c.began)})
	return transport.Outcome{MayHaveRun: true}.Record(resp, nil)
}

// inflate does what net/http would have done, if only the first caller asked for gzip itself.
func inflate(resp *http.Response) {
	if !strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") || resp.ContentLength == 0 {
		return
	}
	resp.Body, resp.ContentLength, resp.Uncompressed = &inflater{packed: resp.Body}, -1, true
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
}

// inflater reports a body that is not gzip where net/http does: from Read.
type inflater struct {
	packed io.Reader
	plain  *gzip.Reader
	err    error
}

func (i *inflater) Read(into []byte) (int, error) {
	if i.plain == nil && i.err == nil {
		i.plain, i.err = gzip.NewReader(i.packed)
	}
	if i.err != nil {
		return 0, i.err
	}
	return i.plain.Read(into)
}

func (i *inflater) Close() error { return nil }
