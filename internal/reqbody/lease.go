package reqbody

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
)

// lease is one attempt's use of a reader that may be rewound for the next.
type lease struct {
	body    io.ReadCloser
	closed  atomic.Bool
	broken  atomic.Bool   // a Read failed, and not because of Close
	reading chan struct{} // full during a Read; a channel, so that waiting for it can be given up
}

func newLease(body io.ReadCloser) *lease {
	return &lease{body: body, reading: make(chan struct{}, 1)}
}

func (l *lease) Read(p []byte) (int, error) {
	l.reading <- struct{}{}
	defer func() { <-l.reading }()
	if l.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := l.body.Read(p)
	if isFailure(err) && !l.closed.Load() {
		l.broken.Store(true)
		err = sourceError(err)
	}
	return n, err
}

func (l *lease) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	return l.body.Close()
}

// rewind serves a layer beneath the one that gave out the lease, whose body must be a shared one.
func (l *lease) rewind() error {
	l.reading <- struct{}{}
	defer func() { <-l.reading }()
	source, ok := l.body.(*shared)
	if !ok || l.closed.Load() {
		return http.ErrBodyReadAfterClose
	}
	return source.rewind()
}

// revoke returns once the attempt can no longer touch the reader.
func (l *lease) revoke(ctx context.Context) error {
	_ = l.Close()
	select {
	case l.reading <- struct{}{}:
		<-l.reading
		return nil
	case <-ctx.Done():
		return layer.Cause(ctx)
	}
}
