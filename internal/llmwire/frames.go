package llmwire

import (
	"encoding/binary"
	"hash/crc32"
)

// A frame of AWS's event stream is: its length, the length of its headers, a checksum of those two,
// the headers, the payload, and a checksum of all that.
const (
	preludeSize  = 12
	checksumSize = 4
	// maxFrame is the longest frame that is read. Only one with media in it is longer.
	maxFrame = 256 << 10
)

// frameSplitter takes AWS's binary event stream apart.
type frameSplitter struct {
	held   []byte // the frame so far, up to maxFrame
	left   int64  // bytes of the frame still to come, once its prelude is known
	broken bool
}

// frame is one event. A frame that was too long has no payload.
type frame struct {
	event, exception string
	payload          []byte
}

func (s *frameSplitter) split(p []byte, sink func(frame)) {
	for len(p) > 0 && !s.broken {
		if len(s.held) < preludeSize {
			n := min(len(p), preludeSize-len(s.held))
			if s.held, p = append(s.held, p[:n]...), p[n:]; len(s.held) == preludeSize {
				s.readPrelude()
			}
			continue
		}
		n := int(min(int64(len(p)), s.left))
		s.held = append(s.held, p[:min(n, maxFrame-len(s.held))]...)
		if p, s.left = p[n:], s.left-int64(n); s.left == 0 {
			sink(frameOf(s.held))
			s.held = s.held[:0]
		}
	}
}

func (s *frameSplitter) readPrelude() {
	s.left = int64(binary.BigEndian.Uint32(s.held)) - preludeSize
	s.broken = crc32.ChecksumIEEE(s.held[:8]) != binary.BigEndian.Uint32(s.held[8:]) ||
		s.left < int64(binary.BigEndian.Uint32(s.held[4:]))+checksumSize
}

func frameOf(held []byte) (f frame) {
	if int64(binary.BigEndian.Uint32(held)) > int64(len(held)) {
		return f
	}
	end := preludeSize + int(binary.BigEndian.Uint32(held[4:]))
	f.payload = held[end : len(held)-checksumSize]
	// A header is its name's length, its name, its type, and for a string its length and its text.
	// Bedrock sends only strings.
	const stringType = 7
	for h := held[preludeSize:end]; len(h) > 0; {
		text := int(h[0]) + 4
		if len(h) < text || h[text-3] != stringType {
			break
		}
		next := text + int(binary.BigEndian.Uint16(h[text-2:]))
		if len(h) < next {
			break
		}
		switch string(h[1 : text-3]) {
		case ":event-type":
			f.event = string(h[text:next])
		case ":exception-type", ":error-code":
			f.exception = string(h[text:next])
		}
		h = h[next:]
	}
	return f
}
