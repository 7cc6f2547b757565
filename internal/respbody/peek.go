package respbody

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// The bounds of a peek. Error bodies are small and come with their headers.
const (
	peekSize = 64 << 10
	peekTime = time.Second
)

// The bounds of a glance. A refusal that is sent as a success is short, and follows its headers at once.
const (
	GlanceSize = 8 << 10
	glanceTime = 50 * time.Millisecond
)

// Peek returns the start of a failed answer's body, and whether that is all of it. The body still
// reads from its first byte. A body that was read whole has freed its connection. Later calls, from
// any layer, share the first one's read.
func Peek(resp *http.Response) (start []byte, whole bool) {
	return readAhead(resp, peekTime, func(start []byte) bool { return len(start) > peekSize })
}

// Glance is Peek for an answer that is probably healthy. It returns as soon as isHealthy says so of
// the bytes that have come, so none of a healthy body is held back.
func Glance(resp *http.Response, isHealthy func(start []byte) bool) (start []byte, whole bool) {
	return readAhead(resp, glanceTime, func(start []byte) bool { return len(start) > GlanceSize || isHealthy(start) })
}

func readAhead(resp *http.Response, wait time.Duration, enough func([]byte) bool) (start []byte, whole bool) {
	if resp.Body == nil || resp.Body == http.NoBody {
		return nil, true
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, false // the body is a connection, and has to stay writable
	}
	p := peekOf(resp.Body)
	if p == nil {
		p = &peek{source: resp.Body}
		p.changed.L = &p.mu
		resp.Body = p
	}
	if filled := p.start(wait, enough); filled != nil {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		select {
		case <-filled:
		case <-timer.C:
		}
	}
	return p.snapshot()
}

// Detach frees everything that resp holds, so that it can be kept while something better is tried,
// and dropped without a Close. If its body was too long or slow for a peek, what remains of it ends
// in io.ErrUnexpectedEOF.
func Detach(resp *http.Response) {
	if resp.Body == nil || resp.Body == http.NoBody {
		return
	}
	start, whole := Peek(resp)
	_ = resp.Body.Close()
	kept := &peek{data: start, err: io.ErrUnexpectedEOF, source: http.NoBody}
	if whole {
		kept.err = io.EOF
	}
	resp.Body = kept
}

func peekOf(body io.ReadCloser) *peek {
	for {
		switch b := body.(type) {
		case *peek:
			return b
		case *watched:
			body = b.ReadCloser
		default:
			return nil
		}
	}
}

func isBuffered(body io.ReadCloser) bool {
	p, ok := body.(*peek)
	if !ok {
		return false
	}
	_, whole := p.snapshot()
	return whole
}

// peek reads ahead of its reader. A Read cannot be interrupted without losing the body, so the
// reading is done by a goroutine, which ends when it has enough or with the body.
type peek struct {
	source io.ReadCloser

	mu      sync.Mutex
	changed sync.Cond
	data    []byte // only ever appended to
	err     error  // of source
	offset  int
	waited  time.Duration // the longest wait that a caller has given it
	enough  func([]byte) bool
	filled  chan struct{} // not nil while the goroutine runs
}

// start reads on until there is enough, and returns a channel that is closed then. It returns nil if
// there is nothing to wait for, or an earlier caller has waited as long.
func (p *peek) start(wait time.Duration, enough func([]byte) bool) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waited >= wait || p.err != nil {
		return nil
	}
	p.waited, p.enough = wait, enough
	if p.filled == nil {
		p.filled = make(chan struct{})
		go p.fill()
	}
	return p.filled
}

func (p *peek) fill() {
	chunk := make([]byte, 4*bytes.MinRead)
	for more := true; more; {
		n, err := p.source.Read(chunk)
		p.mu.Lock()
		p.data, p.err = append(p.data, chunk[:n]...), err
		if more = err == nil && !p.enough(p.data); !more {
			close(p.filled)
			p.filled = nil
		}
		p.mu.Unlock()
		p.changed.Broadcast()
	}
}

func (p *peek) snapshot() (start []byte, whole bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.data, errors.Is(p.err, io.EOF)
}

func (p *peek) Read(into []byte) (int, error) {
	p.mu.Lock()
	p.waited = peekTime // the reader may go on to the source, after which data cannot grow
	for p.filled != nil && p.offset == len(p.data) {
		p.changed.Wait()
	}
	n := copy(into, p.data[p.offset:])
	p.offset += n
	more, err := p.offset < len(p.data), p.err
	p.mu.Unlock()
	switch {
	case n > 0 || more:
		return n, nil
	case err != nil:
		return 0, err
	}
	return p.source.Read(into)
}

func (p *peek) Close() error { return p.source.Close() }
