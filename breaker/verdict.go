package breaker

import (
	"net/http"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// verdict is what one attempt says of the server's health.
type verdict int

const (
	noEvidence verdict = iota
	throttled          // the server is up, which says nothing of whether calls succeed
	success
	failure
)

func (c *Config) judge(call *admit.Call) verdict {
	switch resp, err := call.Resp, call.Err; {
	case err != nil && (call.TimedOutInQueue() || isOurDoing(call.Req, err)):
		return noEvidence
	case c.IsFailure != nil:
		return failureIf(c.IsFailure(resp, err))
	case err != nil && attempt.IsPermanent(err):
		return noEvidence
	case err != nil:
		return failure
	}
	switch v := call.Verdict(); {
	case v.IsRefusal():
		return throttled
	case call.Paced, v.Kind == signal.Declined:
		return noEvidence
	default:
		return failureIf(v.IsFailure())
	}
}

func failureIf(failed bool) verdict {
	if failed {
		return failure
	}
	return success
}

// isOurDoing reports whether an attempt ended in err for a reason on this side of the connection.
func isOurDoing(req *http.Request, err error) bool {
	callerLeft := req.Context().Err() != nil && !layer.TimedOut(req.Context())
	return callerLeft || reqbody.Broken(req.Body) || transport.OutcomeOf(nil, err).Attempts == 0
}
