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
	well
	sick
)

func (c *Config) judge(call *admit.Call) verdict {
	switch resp, err := call.Resp, call.Err; {
	case err != nil && (call.Starved() || isOurDoing(call.Req, err)):
		return noEvidence
	case c.IsFailure != nil:
		return sickIf(c.IsFailure(resp, err))
	case call.Paced, err != nil && attempt.IsPermanent(err), err == nil && resp.StatusCode == http.StatusTooManyRequests:
		return noEvidence
	default:
		return sickIf(err != nil || resp.StatusCode >= 500 && signal.Read(resp).Kind != signal.Final)
	}
}

func sickIf(failed bool) verdict {
	if failed {
		return sick
	}
	return well
}

// isOurDoing reports whether an attempt ended in err for a reason on this side of the connection.
func isOurDoing(req *http.Request, err error) bool {
	callerLeft := req.Context().Err() != nil && !layer.TimedOut(req.Context())
	return callerLeft || reqbody.Broken(req.Body) || transport.OutcomeOf(nil, err).Attempts == 0
}

// evidence is what is known when an attempt has failed.
type evidence struct {
	tally // of the window
	run   float64
	// pending counts earlier attempts that are still running. Errors often come faster than answers,
	// so at the start of a spike all that has ended may be errors, from a server that is mostly well.
	pending float64
}

func (c *Config) trips(e evidence) bool {
	ended := e.failures + e.successes
	return c.ConsecutiveFailures != Off && e.run >= float64(c.ConsecutiveFailures) && e.run > e.pending ||
		c.FailureRatio != Off && ended >= float64(c.MinAttempts) && e.failures >= c.FailureRatio*(ended+e.pending)
}
