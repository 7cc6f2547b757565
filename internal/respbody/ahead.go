package respbody

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// Ahead is a body whose start is read before its reader asks. A Read cannot be interrupted without
// losing the body, so a goroutine does the reading. It ends when it has enough or with the body, and
// the reader gets whatever it read.
type Ahead struct {
	source io.ReadCloser

	mu      sync.Mutex
	changed sync.Cond
	data    []byte // only ever appended to
	err     error  // of source
	offset  int
	waited  time.Duration // the longest wait that a caller of share has given it
	enough  func([]byte) bool
	filled  chan struct{} // not nil while the goroutine runs
}

// NewAhead wraps source, and reads nothing yet.
func NewAhead(source io.ReadCloser) *Ahead {
	a := &Ahead{source: source}
	a.changed.L = &a.mu
	return a
}

// Fill reads from the source once, and reports whether that ended before the timeout. Call it only
// before the first Read, and while Held has no error.
func (a *Ahead) Fill(timeout <-chan time.Time) bool {
	a.mu.Lock()
	filled := a.start(func([]byte) bool { return true })
	a.mu.Unlock()
	select {
	case <-filled:
		return true
	case <-timeout:
		return false
	}
}

// Held returns the bytes that were read ahead, and the source's error if it has ended.
func (a *Ahead) Held() ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.data, a.err
}

// share is start for layers that look at one body in turn. It returns nil if there is nothing to wait
// for, or an earlier caller has waited as long.
func (a *Ahead) share(wait time.Duration, enough func([]byte) bool) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waited >= wait || a.err != nil || len(a.data) > 0 && enough(a.data) {
		return nil
	}
	a.waited = wait
	return a.start(enough)
}

// start reads on until there is enough, and returns a channel that is closed then. The caller holds mu.
func (a *Ahead) start(enough func([]byte) bool) <-chan struct{} {
	a.enough = enough
	if a.filled == nil {
		a.filled = make(chan struct{})
		go a.readSource()
	}
	return a.filled
}

func (a *Ahead) readSource() {
	chunk := make([]byte, 4*bytes.MinRead)
	for more := true; more; {
		n, err := a.source.Read(chunk)
		a.mu.Lock()
		a.data, a.err = append(a.data, chunk[:n]...), err
		if more = err == nil && !a.enough(a.data); !more {
			close(a.filled)
			a.filled = nil
		}
		a.mu.Unlock()
		a.changed.Broadcast()
	}
}

func (a *Ahead) Read(into []byte) (int, error) {
	a.mu.Lock()
	a.waited = peekTime // the reader may go on to the source, after which data cannot grow
	for a.filled != nil && a.offset == len(a.data) {
		a.changed.Wait()
	}
	n := copy(into, a.data[a.offset:])
	a.offset += n
	more, err := a.offset < len(a.data), a.err
	a.mu.Unlock()
	switch {
	case n > 0 || more:
		return n, nil
	case err != nil:
		return 0, err
	}
	return a.source.Read(into)
}

// Close closes the source, which ends a read that is still running.
func (a *Ahead) Close() error { return a.source.Close() }
