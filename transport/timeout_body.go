package transport

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
)

// watch returns the body of resp under the limits that apply to it. When that body ends, so does call.
func (t *Timeout) watch(call *timedCall, resp *http.Response) io.ReadCloser {
	body := &timedBody{ReadCloser: resp.Body, call: call, limit: &t.idle}
	if conn, ok := resp.Body.(io.Writer); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		call.Lift()
		body.limit = new(TimeoutError)
		return &timedConn{timedBody: body, Writer: conn}
	}
	if t.total.After > 0 && isStream(resp.Header) {
		call.Lift()
		if t.idle.After == 0 || t.total.After < t.idle.After {
			body.limit = &t.total
		}
	}
	return body
}

func isStream(h http.Header) bool {
	switch media, _, _ := mime.ParseMediaType(h.Get("Content-Type")); media {
	case "text/event-stream", "application/x-ndjson", "application/jsonl", "application/json-seq",
		"application/vnd.amazon.eventstream":
		return true
	default:
		return strings.HasPrefix(media, "application/grpc")
	}
}

type timedBody struct {
	io.ReadCloser
	call  *timedCall
	limit *TimeoutError // on each Read
	idle  limitTimer
}

func (b *timedBody) Read(p []byte) (int, error) {
	if b.idle.timer == nil {
		b.idle = b.call.cancelAfter(b.limit)
	} else {
		b.idle.timer.Reset(b.limit.After)
	}
	n, err := b.ReadCloser.Read(p)
	b.idle.stop()
	if err != nil {
		if !errors.Is(err, io.EOF) {
			err = b.call.explain(err)
		}
		b.call.End()
	}
	return n, err
}

func (b *timedBody) Close() error {
	defer b.call.End()
	return b.ReadCloser.Close()
}

// timedConn is the body of a 101, which is written to as well.
type timedConn struct {
	*timedBody
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass a half-close on.
func (c *timedConn) CloseWrite() error {
	if conn, ok := c.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
