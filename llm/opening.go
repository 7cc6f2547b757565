package llm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/llmwire"
)

// The bounds on holding bytes that are not yet an event: comments, pings, or a part of the first.
const (
	holdTime = 50 * time.Millisecond
	holdSize = 64 << 10
)

// callDeadlineKey holds a streamed call's own deadline, or the zero time. An earlier one beneath it
// is the end of one model's or provider's turn.
type callDeadlineKey struct{}

func withCallDeadline(ctx context.Context) context.Context {
	deadline, _ := ctx.Deadline()
	return context.WithValue(ctx, callDeadlineKey{}, deadline)
}

// holdFor is how long the headers of a silent stream are held.
func (r *run) holdFor() time.Duration {
	wait := cmp.Or(r.firstEventWait, defaultFirstEventWait)
	deadline, ok := r.ctx.Deadline()
	if !ok {
		return wait
	}
	if ofCall, ok := r.ctx.Value(callDeadlineKey{}).(time.Time); ok && !ofCall.Equal(deadline) && !r.job.call.Lasting {
		// Headers alone are not an answer. Handing them over would end the turn's clock, and with it the fallback.
		return cmp.Or(r.firstEventWait, time.Until(deadline)+holdTime)
	}
	return min(wait, time.Until(deadline)/2) // a total timeout spares a stream only once it has seen the headers
}

// awaitFirstEvent holds resp back until its stream shows whether it is healthy, or for at most wait.
// The caller has seen nothing yet, so a stream that begins with an overload error becomes that error's
// response, and one that breaks becomes a lost reply. The layers above then need not know of streams.
func (b *meteredBody) awaitFirstEvent(resp *http.Response, wait time.Duration) (*http.Response, error) {
	ahead := &readAhead{ReadCloser: b}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for holding := false; ahead.fill(timer.C); {
		failure, known := b.answer.Opening() // no Read is running
		switch {
		case failure.Status != 0:
			_ = b.Close()
			return asFailure(resp, failure), nil
		case known || errors.Is(ahead.err, io.EOF) || ahead.data.Len() >= holdSize:
			resp.Body = ahead
			return resp, nil
		case ahead.err != nil:
			_ = b.Close()
			return nil, ahead.err
		case !holding && ahead.data.Len() > 0:
			holding = true
			timer.Reset(min(wait, holdTime))
		}
	}
	resp.Body = ahead
	return resp, nil
}

func asFailure(resp *http.Response, f llmwire.Failure) *http.Response {
	resp.StatusCode, resp.Status = f.Status, strings.TrimSpace(fmt.Sprintf("%d %s", f.Status, http.StatusText(f.Status)))
	resp.Body, resp.ContentLength, resp.TransferEncoding = io.NopCloser(strings.NewReader(f.Body)), int64(len(f.Body)), nil
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	resp.Header.Set("Content-Type", "application/json")
	resp.Header.Del("Content-Length")
	return resp
}

// readAhead is a body whose start was read before its reader asked. A Read cannot be given up without
// losing the body, so one that outlasts the wait goes on, and the reader gets its result.
type readAhead struct {
	io.ReadCloser
	data    bytes.Buffer
	err     error
	pending chan piece // not nil while a Read is running
}

type piece struct {
	data []byte
	err  error
}

// fill reads once, and reports whether that ended before the timeout.
func (r *readAhead) fill(timeout <-chan time.Time) bool {
	if r.pending == nil {
		done := make(chan piece, 1)
		go func() {
			p := make([]byte, 4<<10)
			n, err := r.ReadCloser.Read(p)
			done <- piece{p[:n], err}
		}()
		r.pending = done
	}
	select {
	case p := <-r.pending:
		r.data.Write(p.data)
		r.pending, r.err = nil, p.err
		return true
	case <-timeout:
		return false
	}
}

func (r *readAhead) Read(p []byte) (int, error) {
	if r.data.Len() == 0 && r.pending != nil {
		r.fill(nil)
	}
	switch {
	case r.data.Len() > 0:
		return r.data.Read(p)
	case r.err != nil:
		return 0, r.err
	}
	return r.ReadCloser.Read(p)
}
