package pool

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// verdict is what one attempt says of its member.
type verdict int

const (
	noEvidence   verdict = iota
	served               // a success
	rejected             // the caller's own mistake
	failed               // a server error, a lost reply or a timeout
	throttled            // the member is well, and has no room for this call
	noCredential         // its own credential is not accepted
	noCredit
)

func (v verdict) reason() reason {
	if v == noCredential {
		return revoked
	}
	return spent
}

type result struct {
	verdict verdict
	// pause is a wait that the member has asked for, and that no limiter beneath has taken up.
	pause     time.Duration
	isLocal   bool // the attempt never left
	forbidden bool // the server has said not to send it again
}

func (v *visit) judge(entry *admit.Call) result {
	resp, err := entry.Resp, entry.Err
	if err != nil {
		callerLeft := v.Err() != nil && !layer.TimedOut(v)
		r := result{isLocal: transport.OutcomeOf(nil, err).Attempts == 0}
		if !r.isLocal && !callerLeft && !entry.TimedOutInQueue() && !attempt.IsMalformed(err) && !reqbody.Broken(entry.Req.Body) {
			r.verdict = failed
		}
		return r
	}
	said := signal.Read(resp)
	r := result{verdict: v.judgeAnswer(resp, said)}
	r.forbidden = r.verdict == failed && said.Advice == signal.DoNotRetry
	if (said.Kind == signal.Throttled || said.Kind == signal.Overloaded) && !said.Local && !layer.IsPaced(resp) {
		r.pause = min(said.Wait, longestRest)
	}
	return r
}

// judgeAnswer takes a 402 to a payment for a declined card. A call that is free to run twice is no payment.
func (v *visit) judgeAnswer(resp *http.Response, said signal.Verdict) verdict {
	switch {
	case said.Kind == signal.Final && resp.StatusCode < http.StatusBadRequest:
		return served
	case said.Kind == signal.Spent, resp.StatusCode == http.StatusPaymentRequired && v.call.free:
		return noCredit
	case said.IsRefusal():
		return throttled
	case said.IsFailure():
		return failed
	case said.Kind == signal.Declined:
		return noEvidence
	case (v.member.rule.HasCredential() || v.member.rule.Rewrite != nil) && rejectsCredential(resp):
		return noCredential
	}
	return rejected
}

// rejectsCredential leaves out a 403, which is mostly about one resource. Google's APIs answer a bad key with a 400.
func rejectsCredential(resp *http.Response) bool {
	if resp.StatusCode == http.StatusBadRequest {
		body, _ := respbody.Peek(resp)
		return bytes.Contains(body, []byte(`"API_KEY_INVALID"`))
	}
	return resp.StatusCode == http.StatusUnauthorized
}

// isUnreachable reports whether the member had no connection to give, so that trying another adds no load.
func isUnreachable(err error, outcome transport.Outcome) bool {
	var op *net.OpError
	return err != nil && (!outcome.MayHaveRun || errors.As(err, &op) && op.Op == "dial" || attempt.IsPermanent(err))
}
