package retry

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
)

// ErrOwnConflict ends a write whose retry drew a 409 or 412 after an attempt that may have run. The
// conflict may be with that attempt, so a caller who read again and reapplied the change could apply it
// twice. The outcome is unknown: look it up. The error also wraps that of the earlier attempt, if it had one.
var ErrOwnConflict = errors.New("steady: the write may have run, and its retry may have conflicted with it")

// mayBeOwnConflict reports whether resp, the answer to a repeat of req, may be a conflict with the earlier send.
func mayBeOwnConflict(req *http.Request, resp *http.Response) bool {
	switch {
	case resp == nil, layer.IsRead(req), resp.Header.Get("Idempotent-Replayed") == "true":
		return false
	case resp.StatusCode == http.StatusConflict:
		// To a keyed POST, a 409 is the documented way to say that the first try is still running.
		return req.Method != http.MethodPost || !attempt.IsKeyedWrite(req)
	}
	return resp.StatusCode == http.StatusPreconditionFailed
}

// conflictsWithEarlierCall reports whether resp may be a conflict with a send that may have run and that
// this RoundTrip did not make: a duplicate's, or one before a redirect.
func conflictsWithEarlierCall(resp *http.Response) bool {
	if layer.Status(resp) < http.StatusConflict || resp.Request == nil {
		return false
	}
	req := resp.Request
	return mayBeOwnConflict(req, resp) && (layer.UnknownOutcome(req.Context()) != nil || layer.FollowsWrite(req))
}

// asOwnConflict replaces a conflict with an error. earlier is the call's error so far, or nil.
func (r result) asOwnConflict(earlier error) result {
	respbody.Detach(r.resp) // a CheckRetry may still read it
	err := earlier
	switch {
	case earlier == nil:
		err = fmt.Errorf("%w (status %d)", ErrOwnConflict, r.resp.StatusCode)
	case !errors.Is(earlier, ErrOwnConflict):
		err = fmt.Errorf("%w (status %d, after: %w)", ErrOwnConflict, r.resp.StatusCode, earlier)
	}
	return result{err: err, Outcome: r.Outcome}
}
