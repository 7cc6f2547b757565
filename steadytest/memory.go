package steadytest

import (
	"context"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
)

// InMemory serves h until the test ends, and returns a transport whose every request goes to h,
// whatever its URL. The two speak real HTTP/1.1 over pipes in memory, so streams, cancellation and
// dropped connections behave as they do over a socket. An https URL works, without encryption.
//
// Unlike a socket, it works in a testing/synctest bubble: call it inside the bubble, with the bubble's t.
// When the test ends, it closes the connections and waits for the handlers to return.
func InMemory(t testing.TB, h http.Handler) *http.Transport {
	ctx, cancel := context.WithCancel(context.Background())
	l := &pipeListener{conns: make(chan net.Conn), closed: ctx.Done(), cancel: cancel}
	var running sync.WaitGroup // the server and its connections
	server := &http.Server{
		Handler:     h,
		ErrorLog:    log.New(t.Output(), "", 0),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				running.Add(1)
			case http.StateClosed, http.StateHijacked:
				running.Done()
			}
		},
	}
	running.Go(func() { _ = server.Serve(l) }) // its error says only that it was closed

	base := &http.Transport{DialContext: l.dial, DialTLSContext: l.dial, MaxIdleConnsPerHost: 1024}
	t.Cleanup(func() {
		_ = server.Close()
		base.CloseIdleConnections()
		running.Wait()
	})
	return base
}

// pipeListener accepts one end of each pipe that its dial makes.
type pipeListener struct {
	conns  chan net.Conn
	closed <-chan struct{}
	cancel func()
}

func (l *pipeListener) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: net.ErrClosed}
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.cancel()
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe", Net: "pipe"} }
