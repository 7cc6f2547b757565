package attempt

import (
	"errors"
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Result is what came of one attempt, or of several. A layer that makes several has to choose the one that
// its caller gets, and retry, fallback and pool all choose by the methods here.
type Result struct {
	Resp *http.Response
	Err  error
	transport.Outcome
}

// Worth ranks failures by how much they tell the caller: the server's answer, then an error after which the
// request may have run, an error from the network, a local refusal, and last any other local error.
func (r Result) Worth() int {
	switch {
	case r.Resp != nil:
		return 4
	case r.MayHaveRun:
		return 3
	case r.Attempts > 0:
		return 2
	case isRefusal(r.Err):
		return 1
	}
	return 0
}

// Replaces reports whether r is what the caller of req should get, in place of an earlier result. The
// server's last real answer stands unless an error says more: that the caller gave up, or that a write may
// have run since.
func (r Result) Replaces(earlier Result, req *http.Request) bool {
	switch {
	case r.Err == nil, earlier.Resp == nil && earlier.Err == nil, req.Context().Err() != nil && !isRefusal(r.Err):
		return true
	case r.Attempts == 0:
		return false
	}
	return r.MayHaveRun && !layer.IsRead(req) || r.Worth() >= earlier.Worth()
}

func isRefusal(err error) bool {
	var refusal *transport.Refusal
	return errors.As(err, &refusal)
}
