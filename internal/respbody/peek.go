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

// Peek returns the start of a failed answer's body, and whether that is all of it. The body still
// reads from its first byte. A body that was read whole has freed its connection. Later calls, from
// any layer, share the first one's read.
func Peek(resp *http.Response) (start []byte, whole bool) {
	if resp.Body == nil || resp.Body == http.NoBody {
		return nil, true
	}
	p := peekOf(resp.Body)
	if p == nil {
		p = newPeek(resp.Body)
		resp.Body = p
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
// reading is done by a goroutine, which ends at peekSize or with the body.
type peek struct {
	source io.ReadCloser

	mu      sync.Mutex
	changed sync.Cond
	data    []byte // only ever appended to
	err     error  // of source
	filling bool
	offset  int
}

func newPeek(source io.ReadCloser) *peek {
	p := &peek{source: source, filling: true}
	p.changed.L = &p.mu
	filled := make(chan struct{})
	go func() {
		defer close(filled)
		p.fill()
	}()
	timer := time.NewTimer(peekTime)
	defer timer.Stop()
	select {
	case <-filled:
	case <-timer.C:
	}
	return p
}

func (p *peek) fill() {
	chunk := make([]byte, 4*bytes.MinRead)
	for more := true; more; {
		n, err := p.source.Read(chunk)
		p.mu.Lock()
		p.data, p.err = append(p.data, chunk[:n]...), err
		more = err == nil && len(p.data) <= peekSize
		p.filling = more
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
	for p.filling && p.offset == len(p.data) {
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
