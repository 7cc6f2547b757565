package reqbody

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"sync/atomic"
)

var errChanged = errors.New("steady: the request body changed between attempts")

// rewinder is a body that can go back to where it began.
type rewinder interface {
	io.Reader
	rewind() error
}

// rewinderOf returns nil if body cannot seek.
func rewinderOf(body io.ReadCloser) rewinder {
	if outer, ok := body.(*lease); ok {
		if _, ok := outer.body.(*shared); ok {
			return outer
		}
		return nil
	}
	source, ok := unwrapNopCloser(body).(io.ReadSeeker)
	if !ok || isDevice(source) {
		return nil
	}
	start, err := source.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &seeker{source: source, start: start}
}

// isDevice reports whether source is a terminal, a pipe or the like, where a Seek may succeed and do nothing.
func isDevice(source io.Reader) bool {
	file, ok := source.(fs.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info != nil && info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// seeker rewinds with Seek. It checks that a later pass gives the bytes of the longest pass before it,
// because a file can be written to, and a reader that embeds one can have state that Seek does not reset.
// A pass that differs fails short of its end, so the server never has a whole body that is wrong.
type seeker struct {
	source        io.ReadSeeker
	start         int64
	pass, longest prefix
}

// prefix is the length and checksum of the bytes read so far.
type prefix struct {
	size int64
	sum  uint32
}

func (s *seeker) Read(p []byte) (int, error) {
	unchecked := s.longest.size - s.pass.size
	if unchecked > 0 && unchecked < int64(len(p)) {
		p = p[:unchecked]
	}
	n, err := s.source.Read(p)
	s.pass = prefix{s.pass.size + int64(n), crc32.Update(s.pass.sum, crc32.IEEETable, p[:n])}
	switch {
	case s.pass.size > s.longest.size:
		s.longest = s.pass
	case s.pass != s.longest && (s.pass.size == s.longest.size || err != nil && !isFailure(err)):
		s.source = changed{}
		return 0, errChanged
	}
	return n, err
}

func (s *seeker) rewind() error {
	s.pass = prefix{}
	_, err := s.source.Seek(s.start, io.SeekStart)
	return err
}

// changed stands in for a source that gave different bytes.
type changed struct{}

func (changed) Read([]byte) (int, error)       { return 0, errChanged }
func (changed) Seek(int64, int) (int64, error) { return 0, errChanged }

// shared is a body that attempts read in turn, each under a lease. The caller's body is closed when
// the Replay and every lease have closed it.
type shared struct {
	rewinder
	body  io.Closer
	users atomic.Int32
}

func newShared(source rewinder, body io.Closer) *shared {
	s := &shared{rewinder: source, body: body}
	s.users.Store(1)
	return s
}

func (s *shared) lease() *lease {
	s.users.Add(1)
	return newLease(s)
}

func (s *shared) Close() error {
	if s.users.Add(-1) == 0 {
		return s.body.Close()
	}
	return nil
}
