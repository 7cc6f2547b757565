package llm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/internal/tokenlimit"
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
	run := &run{meter: t.meter, job: t.withCurrentLimits(j), req: req, ctx: req.Context(), claim: tokenlimit.ClaimOf(req.Context(), &j.tokens)}
	if err := run.reserve(); err != nil {
		run.claim.Settle(tokenlimit.Ending{})
		return nil, err
	}
	resp, err := run.send(t.Next, req)
	if err != nil {
		return nil, err
	}
	body := run.watch(resp)
	if body == nil {
		return resp, nil
	}
	if resp, err = run.awaitOutput(resp, body); err == nil && body.answer.IsStream() && resp.StatusCode == http.StatusOK {
		body.stream.Mark(req, resp)
	}
	return resp, err
}

// run is one attempt that has left the queues.
type run struct {
	*meter
	job       *job
	req       *http.Request
	ctx       context.Context
	claim     *tokenlimit.Claim
	reserved  reservations
	requestID string
}

// reserve asks the cap again, which may have been reached while the call queued, and then the tenant's
// budget. After an error the request's body is closed.
func (r *run) reserve() (err error) {
	if refusal := r.refusal(r.job); refusal != nil {
		_, err = layer.Refuse(r.req, refusal)
		return err
	}
	r.reserved, err = r.budgets.reserve(r.req, r.job)
	return err
}

var errPanicked = errors.New("a layer beneath panicked")

// send ends the attempt unless it returns a response.
func (r *run) send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	failure := errPanicked
	defer func() {
		if failure != nil {
			r.endUnanswered(failure)
		}
	}()
	r.budgets.noteHealth(req)
	resp, err := attempt.Send(next, req)
	if err == nil {
		r.claim.Observe(req, resp) // a Dialect or an observer may panic
	}
	failure = err
	return resp, err
}

func (r *run) end(end ending) {
	name := r.job.name
	if name == Other && end.Complete {
		name = r.names.ofAnswered(r.job.call.Model)
	}
	r.claim.Settle(tokenlimit.Ending{Usage: end.Usage, Complete: end.Complete, MayHaveRun: !end.free, Status: end.status})
	b := billOf(r.job, end)
	r.record(name, r.job.tenant, &b)
	r.reserved.settle(b.capped.money())
	if r.onUsage != nil && !end.free {
		u := b.usage(r.job, end)
		u.Host, u.Path, u.RequestID = r.req.URL.Host, r.req.URL.Path, r.requestID
		r.notify(r.ctx, u)
	}
}

func (r *run) endUnanswered(err error) {
	outcome := transport.OutcomeOf(nil, err)
	end := ending{free: !outcome.MayHaveRun}
	if outcome.Attempts == 0 { // a layer beneath refused it
		r.claim.Settle(tokenlimit.Ending{MayHaveRun: outcome.MayHaveRun})
		r.reserved.settle(0)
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
	r.requestID = llmwire.RequestID(resp.Header)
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
	stream layer.Stream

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
	defer b.mu.Unlock()
	err := b.source.Close() // first, so that the model stops while the store and OnUsage are told
	if b.run != nil {
		b.end(nil)
	}
	return err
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
	r, whole := b.run, errors.Is(err, io.EOF)
	b.run = nil
	end := ending{Result: b.answer.Result(whole), outputSeen: b.answer.OutputSeen()}
	broke := err != nil && !whole && !r.gaveUp() || whole && b.answer.IsPreamble()
	// The caller's own deadline says nothing of the server, and nor does its quota or its credit.
	serverFailed := broke && r.ctx.Err() == nil && !end.Complete || b.answer.Failure().Status >= http.StatusInternalServerError ||
		whole && b.answer.IsCutShort()
	end.Failed = end.Failed || broke
	end.streamed = b.answer.IsStream() && (end.outputSeen > 0 || !end.Failed)
	if failure, _ := b.answer.Opening(); failure.Status != 0 && !end.Complete {
		end = endingOf(&http.Response{StatusCode: failure.Status})
	}
	r.requestID = cmp.Or(r.requestID, b.answer.ID())
	b.stream.End(serverFailed)
	r.end(end)
}
