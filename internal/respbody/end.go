// Package respbody watches and inspects response bodies without changing what their reader sees.
package respbody

import (
	"io"
	"net/http"
	"sync/atomic"
)

// OnEnd calls done once, when the body of resp has ended: with io.EOF if it was read whole, with the
// error that cut it, or with nil if it was closed early. If nothing of the body is left on the
// network, that is now. A writable body stays writable.
func OnEnd(resp *http.Response, done func(error)) {
	if resp.Body == nil || resp.Body == http.NoBody || isBuffered(resp.Body) {
		done(io.EOF)
		return
	}
	body := &watched{ReadCloser: resp.Body, done: done}
	if conn, ok := resp.Body.(io.Writer); ok {
		resp.Body = &watchedConn{watched: body, Writer: conn}
		return
	}
	resp.Body = body
}

type watched struct {
	io.ReadCloser
	done          func(error)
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
	if w.ended.CompareAndSwap(false, true) {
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
