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
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

const (
	// silentWait is how long an answer that has sent nothing is held.
	silentWait = 10 * time.Second
	// preambleWait is how long a stream is held from its first byte. It is short of the minute after which
	// proxies commonly drop an idle connection, since the caller may be relaying the stream.
	preambleWait = 30 * time.Second
	// timeoutMargin lets a model's time run out before the wait for it does.
	timeoutMargin = 50 * time.Millisecond
	// holdSize bounds the bytes that are held, beside those that repeat the request.
	holdSize = 64 << 10
)

var errNoOutput = fmt.Errorf("llm: the stream ended before any output: %w", io.ErrUnexpectedEOF)

// callDeadlineKey holds a streamed call's own deadline, or the zero time. An earlier one beneath it
// is the end of the time that one model or provider has.
type callDeadlineKey struct{}

func withCallDeadline(ctx context.Context) context.Context {
	deadline, _ := ctx.Deadline()
	return context.WithValue(ctx, callDeadlineKey{}, deadline)
}

// holdSilent is how long the headers of a silent stream are held.
func (r *run) holdSilent() time.Duration {
	deadline, ok := r.ctx.Deadline()
	if ofCall, known := r.ctx.Value(callDeadlineKey{}).(time.Time); ok && known && !ofCall.Equal(deadline) && !r.job.call.HasEffects {
		// Headers alone are not an answer. Handing them over would stop that model's timeout, and with it the fallback.
		return cmp.Or(r.firstEventWait, time.Until(deadline)+timeoutMargin)
	}
	return r.holdAtMost(silentWait)
}

// holdAtMost is the wait, cut short to keep clear of the deadline: a total timeout and a model's time
// spare an answer only once they have seen its headers.
func (r *run) holdAtMost(byDefault time.Duration) time.Duration {
	wait := cmp.Or(r.firstEventWait, byDefault)
	if deadline, ok := r.ctx.Deadline(); ok {
		return min(wait, time.Until(deadline)/2)
	}
	return wait
}

// awaitOutput holds resp back until its body shows output, or the wait is over. The caller has seen
// nothing yet, so an error in the body becomes that error's response, and a body that breaks becomes
// a lost reply. The layers above then need not know of streams.
func (r *run) awaitOutput(resp *http.Response, b *meteredBody) (*http.Response, error) {
	stream, call := b.answer.IsStream(), r.job.call
	if r.firstEventWait == transport.NoWait || resp.StatusCode != http.StatusOK || !stream && (call.HasEffects || resp.ContentLength > holdSize) {
		return resp, nil
	}
	wait, afterFirstByte, limit := r.holdAtMost(silentWait), transport.Forever, holdSize // a part of a whole answer is of no use to its caller
	if stream {
		// Each event of a Responses preamble repeats the instructions and tools.
		wait, afterFirstByte, limit = r.holdSilent(), preambleWait, holdSize+3*len(call.Body)
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	ahead, began := respbody.NewAhead(b), time.Now()
	for silent := true; ahead.Fill(timer.C); {
		failure, known := b.answer.Opening() // no Read is running
		held, err := ahead.Held()
		switch {
		case failure.Status != 0:
			_ = b.Close()
			return asFailure(resp, failure), nil
		case !known && lost(b.answer, held, err) != nil:
			_ = b.Close()
			return nil, lost(b.answer, held, err)
		case known || err != nil || len(held) >= limit:
			resp.Body = ahead
			return resp, nil
		case silent && len(held) > 0:
			silent = false
			if wait = r.holdAtMost(afterFirstByte); r.firstEventWait > 0 {
				wait = min(wait, r.firstEventWait-time.Since(began))
			}
			timer.Reset(wait)
		}
	}
	resp.Body = ahead
	return resp, nil
}

// lost returns the error of an answer that has ended with no output, or nil.
func lost(answer *llmwire.Answer, held []byte, err error) error {
	switch whole := errors.Is(err, io.EOF); {
	case whole && answer.IsPreamble(): // a proxy may end a stream neatly when its source breaks
		return errNoOutput
	case !whole && (answer.IsStream() || len(bytes.TrimSpace(held)) == 0):
		return err
	}
	return nil
}

func asFailure(resp *http.Response, f llmwire.Failure) *http.Response {
	resp.StatusCode, resp.Status = f.Status, strings.TrimSpace(fmt.Sprintf("%d %s", f.Status, http.StatusText(f.Status)))
	resp.Body, resp.ContentLength, resp.TransferEncoding = io.NopCloser(strings.NewReader(f.Body)), int64(len(f.Body)), nil
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	resp.Header.Set("Content-Type", "application/json")
	if f.Exception != "" {
		resp.Header.Set("X-Amzn-Errortype", f.Exception)
	}
	resp.Header.Del("Content-Length")
	return resp
}
