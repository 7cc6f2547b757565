package retry

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reroute"
	"github.com/steady/steady/internal/resume"
	"github.com/steady/steady/transport"
)

// reasonResume is the reason of an EventGiveUp for a download whose rest cannot be had.
const reasonResume = "resume"

// makeResumable gives resp a body that continues after a break, if that can be done safely.
func (t *retryTransport) makeResumable(req *http.Request, resp *http.Response) {
	if resp == nil || t.cfg.DisableResume {
		return
	}
	if download, ok := resume.Start(req, resp); ok {
		resp.Body = &resumingBody{transport: t, req: req, download: download, body: resp.Body, source: resp.Body}
	}
}

// resumingBody is a response body that asks for the rest of itself when it breaks. Close may be called
// during a Read, and ends it.
type resumingBody struct {
	transport *retryTransport
	req       *http.Request

	// Only Read uses these.
	download resume.Download
	source   io.Reader // body, cut to its stated range
	resumed  bool
	cut      interruption
	err      error // what every further Read returns

	mu     sync.Mutex
	body   io.Closer
	cancel context.CancelFunc // of the latest request for the rest
	closed bool
}

// interruption is a break in a response body, which the retry loop takes for a failed attempt.
type interruption struct {
	err     error // nil once it has been mended
	retries int   // since a byte last came, so MaxAttempts bounds only those that get nowhere
}

func (b *resumingBody) Read(p []byte) (int, error) {
	for b.err == nil {
		if b.cut.err != nil {
			b.err, b.cut.err = b.reopen(), nil
			continue
		}
		n, err := b.source.Read(p)
		if b.download.Advance(n); n > 0 {
			b.cut.retries = 0
		}
		switch atEOF := err == io.EOF; { // only a bare EOF ends a body
		case err == nil:
			return n, nil
		case b.download.Done(), atEOF && !b.resumed:
			if b.err = err; b.resumed {
				b.replace(nil)
			}
			return n, err
		case atEOF:
			b.cut.err = io.ErrUnexpectedEOF // the server sent a shorter range than it was asked for
		default:
			b.cut.err = err
		}
		if n > 0 {
			return n, nil
		}
	}
	return 0, b.err
}

// reopen makes source the rest of the download, or returns the error that ends it.
func (b *resumingBody) reopen() error {
	caller := b.req.Context()
	ctx, cancel := context.WithCancel(caller)
	if !b.replace(cancel) || caller.Err() != nil {
		cancel()
		return b.cut.err
	}
	if timeout := net.Error(nil); errors.As(b.cut.err, &timeout) && timeout.Timeout() {
		ctx = reroute.AfterStall(ctx)
	}
	req := b.req.Clone(ctx)
	if !b.download.Request(req) {
		return b.giveUp(nil)
	}
	resp, err := b.transport.run(req, &b.cut)
	if err != nil {
		cancel()
		return cmp.Or(layer.Cause(caller), b.cut.err)
	}
	length, ok := b.download.Accept(resp)
	if !ok || !b.adopt(resp.Body) {
		return b.giveUp(resp)
	}
	b.source, b.resumed = io.LimitReader(resp.Body, length), true
	return nil
}

func (b *resumingBody) giveUp(resp *http.Response) error {
	result{resp: resp}.discard()
	if b.replace(nil) {
		transport.Emit(b.req, transport.Event{
			Kind: transport.EventGiveUp, Layer: "retry", Reason: reasonResume,
			Attempt: b.cut.retries + 1, Status: layer.Status(resp), Err: b.cut.err,
		})
	}
	return b.cut.err
}

// replace frees the current body and its request, and gives Close the means to end the next request.
// It reports false if Close has been called.
func (b *resumingBody) replace(next context.CancelFunc) bool {
	b.mu.Lock()
	body, cancel, open := b.body, b.cancel, !b.closed
	b.body, b.cancel = http.NoBody, next
	b.mu.Unlock()
	_ = release(body, cancel)
	return open
}

// adopt makes body the one that Close closes. It reports false if Close has been called.
func (b *resumingBody) adopt(body io.Closer) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.body = body
	}
	return !b.closed
}

func (b *resumingBody) Close() error {
	b.mu.Lock()
	body, cancel := b.body, b.cancel
	b.body, b.cancel, b.closed = http.NoBody, nil, true
	b.mu.Unlock()
	return release(body, cancel)
}

func release(body io.Closer, cancel context.CancelFunc) error {
	if cancel != nil {
		defer cancel()
	}
	return body.Close()
}
