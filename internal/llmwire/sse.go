package llmwire

import "bytes"

// eventSink receives the events of a stream in pieces.
type eventSink interface {
	data(piece []byte)
	endEvent()
}

type lineState uint8

const (
	inName lineState = iota
	inData
	inOther
)

// eventSplitter takes server-sent events apart without holding a line. It leaves the space after
// "data:" in place, which JSON does not mind.
type eventSplitter struct {
	state   lineState
	name    []byte // of the line's field, so far
	afterCR bool
	hasData bool
	foreign bool // a line was neither a comment nor a field of the format
}

const (
	dataField = "data"
	byteOrder = "\uFEFF"
)

var lineBreak = []byte{'\n'}

func (s *eventSplitter) split(p []byte, sink eventSink) {
	for len(p) > 0 {
		// Each line feed is sought once, so that lines that end in a bare CR cost no more than others.
		end := bytes.IndexByte(p, '\n') + 1
		if end == 0 {
			end = len(p)
		}
		s.lines(p[:end], sink)
		p = p[end:]
	}
}

// lines reads a piece that has no line feed before its last byte.
func (s *eventSplitter) lines(p []byte, sink eventSink) {
	p, fed := bytes.CutSuffix(p, lineBreak)
	for len(p) > 0 {
		var text []byte
		text, p, s.afterCR = bytes.Cut(p, []byte{'\r'})
		s.text(text, sink)
		if s.afterCR {
			s.endLine(sink)
		}
	}
	if fed {
		if !s.afterCR {
			s.endLine(sink)
		}
		s.afterCR = false
	}
}

func (s *eventSplitter) text(p []byte, sink eventSink) {
	for s.state == inName && len(p) > 0 {
		switch {
		case p[0] == ':' && string(bytes.TrimPrefix(s.name, []byte(byteOrder))) == dataField:
			s.state, s.hasData = inData, true
		case p[0] == ':' || len(s.name) == len(byteOrder+dataField):
			s.state = inOther
			s.checkName()
		default:
			s.name = append(s.name, p[0])
		}
		p = p[1:]
	}
	if s.state == inData {
		sink.data(p)
	}
}

func (s *eventSplitter) endLine(sink eventSink) {
	switch {
	case s.state == inData:
		sink.data(lineBreak)
	case s.state == inName && len(s.name) == 0 && s.hasData:
		s.hasData = false
		sink.endEvent()
	case s.state == inName:
		s.checkName()
	}
	s.state, s.name = inName, s.name[:0]
}

func (s *eventSplitter) checkName() {
	switch string(bytes.TrimPrefix(s.name, []byte(byteOrder))) {
	case "", "event", "id", "retry":
	default:
		s.foreign = true
	}
}
