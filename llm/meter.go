package llm

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/transport"
)

// meter sits beneath every queue, so it sees each attempt as it is really sent.
type meter struct {
	*ledger
	names          *names
	firstEventWait time.Duration // as configured
}

func (m *meter) Wrap(next http.RoundTripper) http.RoundTripper {
	return &meterTransport{layer.Over(next), m}
}

type meterTransport struct {
	layer.Inner
	*meter
}

func (t *meterTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	j := jobOf(req)
	if j == nil {
		return t.Next.RoundTrip(req)
	}
	if refusal := t.refusal(j); refusal != nil { // the cap may have been reached while it queued
		claimOf(req, j).settle(ending{free: true})
		return layer.Refuse(req, refusal)
	}
	run := &run{meter: t.meter, job: j, ctx: req.Context(), claim: claimOf(req, j)}
	resp, err := run.send(t.Next, req)
	if err != nil {
		return nil, err
	}
	body := run.watch(resp)
	if body == nil || !body.answer.IsStream() || t.firstEventWait == transport.NoWait {
		return resp, nil
	}
	return body.awaitFirstEvent(resp, run.holdFor())
}

// run is one attempt that has been sent.
type run struct {
	*meter
	job   *job
	ctx   context.Context
	claim *claim
}

var errPanicked = errors.New("a layer beneath panicked")

// send ends the attempt unless it returns a response.
func (r *run) send(next http.RoundTripper, req *http.Request) (resp *http.Response, err error) {
	err = errPanicked
	defer func() {
		if err != nil {
			r.endUnanswered(err)
		}
	}()
	if resp, err = attempt.Send(next, req); err == nil {
		r.claim.answered(req, resp)
	}
	return resp, err
}

func (r *run) end(end ending) {
	name := r.job.name
	if name == Other && end.Complete {
		name = r.names.ofProven(r.job.call.Model)
	}
	r.claim.settle(end)
	r.record(name, transport.Tenant(r.ctx), r.job, end)
}

func (r *run) endUnanswered(err error) {
	outcome := transport.OutcomeOf(nil, err)
	end := ending{free: !outcome.MayHaveRun}
	if outcome.Attempts == 0 { // a layer beneath refused it
		r.claim.settle(end)
		return
	}
	end.Failed = !r.gaveUp()
	r.end(end)
}

// gaveUp reports whether the caller, or a hedge that won, cancelled the attempt.
func (r *run) gaveUp() bool {
	return r.ctx.Err() != nil && !errors.Is(context.Cause(r.ctx), context.DeadlineExceeded)
}

// watch meters the body of resp as it is read. If there is nothing to learn from it, the attempt ends
// now and watch returns nil.
func (r *run) watch(resp *http.Response) *meteredBody {
	if resp.StatusCode < http.StatusOK || resp.StatusCode >= http.StatusMultipleChoices {
		r.end(endingOf(resp))
		return nil
	}
	if r.job.call == nil || resp.Body == nil || llmwire.IsEncoded(resp.Header) {
		r.end(ending{Result: llmwire.Result{Unreadable: true}})
		return nil
	}
	body := &meteredBody{source: resp.Body, run: r, answer: llmwire.NewAnswer(r.job.call, resp.Header)}
	body.mu.Lock()
	defer body.mu.Unlock()
	resp.Body, body.unwatch = body, context.AfterFunc(r.ctx, body.abandon)
	return body
}

// endingOf is the ending of an answer that is not a success.
func endingOf(resp *http.Response) ending {
	failed := resp.StatusCode >= http.StatusBadRequest
	return ending{Result: llmwire.Result{Failed: failed}, status: resp.StatusCode, free: !failed || !transport.OutcomeOf(resp, nil).MayHaveRun}
}

// meteredBody ends its attempt at EOF, at an error, at Close or with its context, whichever comes
// first. Close may be called during a Read.
type meteredBody struct {
	source io.ReadCloser

	mu      sync.Mutex
	run     *run // nil once it has ended
	answer  *llmwire.Answer
	unwatch func() bool
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.run == nil {
		return n, err
	}
	b.answer.Scan(p[:n])
	if err != nil {
		b.end(err)
	}
	return n, err
}

func (b *meteredBody) Close() error {
	b.mu.Lock()
	if b.run != nil {
		b.end(nil)
	}
	b.mu.Unlock()
	return b.source.Close()
}

// abandon is for callers who end the context and never close the body, which net/http allows.
func (b *meteredBody) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.run == nil:
	case b.answer.Result(false).Complete:
		b.end(nil)
	default:
		b.end(b.run.ctx.Err())
	}
}

func (b *meteredBody) end(err error) {
	b.unwatch()
	whole := errors.Is(err, io.EOF)
	end := ending{Result: b.answer.Result(whole)}
	end.Failed = end.Failed || err != nil && !whole && !b.run.gaveUp()
	if failure, _ := b.answer.Opening(); failure.Status != 0 && !end.Complete {
		end = endingOf(&http.Response{StatusCode: failure.Status})
	}
	b.run.end(end)
	b.run = nil
}
