package respbody

import (
	"errors"
	"io"
	"net/http"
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
	ahead := aheadOf(resp.Body)
	if ahead == nil {
		ahead = NewAhead(resp.Body)
		resp.Body = ahead
	}
	if filled := ahead.share(wait, enough); filled != nil {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		select {
		case <-filled:
		case <-timer.C:
		}
	}
	start, err := ahead.Held()
	return start, errors.Is(err, io.EOF)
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
	kept := &Ahead{data: start, err: io.ErrUnexpectedEOF, source: http.NoBody}
	if whole {
		kept.err = io.EOF
	}
	resp.Body = kept
}

func aheadOf(body io.ReadCloser) *Ahead {
	for {
		switch b := body.(type) {
		case *Ahead:
			return b
		case *watched:
			body = b.ReadCloser
		default:
			return nil
		}
	}
}

func isBuffered(body io.ReadCloser) bool {
	ahead, ok := body.(*Ahead)
	if !ok {
		return false
	}
	_, err := ahead.Held()
	return errors.Is(err, io.EOF)
}
