package retry

import (
	"net/http"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// result is what came of one attempt, or of all a call's attempts so far.
type result struct {
	resp *http.Response
	err  error
	transport.Outcome
}

func send(next http.RoundTripper, req *http.Request) result {
	resp, err := attempt.Send(next, req)
	return resultOf(req, resp, err)
}

func resultOf(req *http.Request, resp *http.Response, err error) result {
	r := result{resp, err, transport.OutcomeOf(resp, err)}
	// A transport beneath may follow redirects by itself.
	r.MayHaveRun = r.MayHaveRun || layer.FollowsWrite(req) || err == nil && layer.FollowsWrite(resp.Request)
	return r
}

// isLocal reports whether a layer beneath ended the attempt without sending it.
func (r result) isLocal() bool { return r.err != nil && r.Attempts == 0 }

// then returns the call's result after a later attempt at req.
func (r result) then(later result, req *http.Request) result {
	outcome := r.plus(later)
	switch {
	case r.MayHaveRun && layer.Status(r.resp) != http.StatusConflict && mayBeOwnConflict(req, later.resp):
		// If r is itself a 409, it came before any attempt of this call that may have run.
		r = later.asOwnConflict(r.err)
	case later.ranked().Replaces(r.ranked(), req):
		r = later
	}
	r.Outcome = outcome
	return r
}

func (r result) ranked() attempt.Result {
	return attempt.Result{Resp: r.resp, Err: r.err, Outcome: r.Outcome}
}

func (r result) plus(other result) transport.Outcome {
	return transport.Outcome{Attempts: r.Attempts + other.Attempts, MayHaveRun: r.MayHaveRun || other.MayHaveRun}
}

// failed replaces the result with err, and keeps what is known of its outcome.
func (r result) failed(err error) result {
	r.discard()
	return result{err: err, Outcome: r.Outcome}
}

func (r result) discard() {
	if r.resp != nil && r.resp.Body != nil {
		_ = r.resp.Body.Close()
	}
}

func (r result) deliver() (*http.Response, error) {
	if conflictsWithEarlierCall(r.resp) {
		r = r.asOwnConflict(nil)
		r.MayHaveRun = true
	}
	return r.Record(r.resp, r.err)
}
