// Package respbody watches and inspects response bodies without changing what their reader sees.
package respbody

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
)

// OnEnd calls done once, when the body of resp has ended: with io.EOF if it was read whole, with the
// error that cut it, or with nil if it was closed early. If nothing of the body is left on the
// network, that is now. A writable body stays writable.
func OnEnd(resp *http.Response, done func(error)) { OnEndOrCancel(context.Background(), resp, done) }

// OnEndOrCancel is OnEnd that also ends with ctx, and its error, since net/http frees the connection of a
// cancelled call even if its body is never closed. An upgraded connection outlives its context.
func OnEndOrCancel(ctx context.Context, resp *http.Response, done func(error)) {
	if resp.Body == nil || resp.Body == http.NoBody || isBuffered(resp.Body) {
		done(io.EOF)
		return
	}
	body := &watched{ReadCloser: resp.Body, done: done}
	if ctx.Done() != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		body.unwatch = context.AfterFunc(ctx, func() { done(ctx.Err()) })
	}
	if conn, ok := resp.Body.(io.Writer); ok {
		resp.Body = &watchedConn{watched: body, Writer: conn}
		return
	}
	resp.Body = body
}

// IsEmpty reports whether the answer to req has no body. That includes the answers that only HTTP/1 marks with
// NoBody, which callers often leave unclosed.
func IsEmpty(req *http.Request, resp *http.Response) bool {
	return resp.Body == nil || resp.Body == http.NoBody || resp.ProtoMajor >= 2 && (resp.ContentLength == 0 || req.Method == http.MethodHead)
}

// IsPending reports whether a call goes on after the headers of resp, which may be nil. An upgraded connection
// is no longer a call.
func IsPending(req *http.Request, resp *http.Response) bool {
	return resp != nil && !IsEmpty(req, resp) && resp.StatusCode != http.StatusSwitchingProtocols
}

type watched struct {
	io.ReadCloser
	done          func(error)
	unwatch       func() bool // stops watching the context, and reports false if that has already called done
	closed, ended atomic.Bool
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err != nil && !w.closed.Load() { // a Close fails any Read that is under way, and the server is not to blame
		w.end(err)
	}
	return n, err
}

func (w *watched) Close() error {
	w.closed.Store(true)
	defer w.end(nil)
	return w.ReadCloser.Close()
}

func (w *watched) end(err error) {
	if w.ended.CompareAndSwap(false, true) && (w.unwatch == nil || w.unwatch()) {
		w.done(err)
	}
}

// watchedConn is the body of a 101.
type watchedConn struct {
	*watched
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass a half-close on.
func (c *watchedConn) CloseWrite() error {
	if conn, ok := c.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
