package reqbody

import (
	"io"
	"net/http"
	"sync"
)

// recording keeps the bytes of a one-shot body as they are sent, so that nothing is read ahead and
// a body that depends on the response still streams.
type recording struct {
	source      io.Reader
	closeSource func() error
	limit       int64
	turn        sync.Mutex // held across a Read of source

	mu       sync.Mutex
	data     chunks
	err      error // of source
	lost     bool  // some bytes are not in data
	broken   bool  // source failed, and not because it was closed
	reading  bool
	finished bool
	current  *playback
}

func newRecording(source io.ReadCloser, limit int64) *recording {
	return &recording{source: source, closeSource: sync.OnceValue(source.Close), limit: limit}
}

func (r *recording) intact() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.lost
}

// rewind returns a reader from the first byte, and shuts the one before it.
func (r *recording) rewind() (*playback, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lost {
		return nil, ErrGone
	}
	if r.current != nil {
		r.current.closed = true
	}
	r.current = &playback{recording: r}
	return r.current, nil
}

func (r *recording) finish() {
	r.mu.Lock()
	r.finished = true
	unused := r.current.closed
	r.mu.Unlock()
	if unused {
		_ = r.closeSource()
	}
}

// playback is one attempt's reader. Its fields are guarded by the recording's lock.
type playback struct {
	*recording
	offset int64
	closed bool
}

func (p *playback) Read(into []byte) (int, error) {
	if n, served, err := p.replay(into, false); served {
		return n, err
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	// An earlier attempt's last Read may have added bytes while this one waited for its turn.
	if n, served, err := p.replay(into, true); served {
		return n, err
	}
	n, err := p.source.Read(into)
	if isFailure(err) {
		err = sourceError(err)
	}
	p.record(into[:n], err)
	return n, err
}

// replay serves a Read from what is recorded, if it can.
func (p *playback) replay(into []byte, elseRead bool) (n int, served bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return 0, true, http.ErrBodyReadAfterClose
	case p.offset < p.data.size:
		n = p.data.copyAt(into, p.offset)
		p.offset += int64(n)
		return n, true, nil
	case p.err != nil:
		return 0, true, p.err
	}
	if elseRead {
		p.reading = true
	}
	return 0, false, nil
}

func (p *playback) record(read []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reading, p.err = false, err
	if isFailure(err) {
		p.lost, p.broken = true, !p.current.closed
	}
	// A replaced attempt always keeps what it read, because its successor has yet to send it.
	if p == p.current && (p.lost || p.finished || p.data.size+int64(len(read)) > p.limit) {
		p.data, p.lost = chunks{}, true
		return
	}
	p.data.add(read)
	p.offset += int64(len(read))
}

func (p *playback) Close() error {
	p.mu.Lock()
	p.closed = true
	last := p == p.current
	if last && p.reading {
		p.lost = true // the transport is closing the body to end a Read, and only the source can do that
	}
	release := last && (p.finished || p.lost)
	p.mu.Unlock()
	if release {
		return p.closeSource()
	}
	return nil
}
