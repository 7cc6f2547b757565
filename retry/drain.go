package retry

import (
	"errors"
	"fmt"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// reasonDraining is the reason of an EventGiveUp for an attempt that fails during a drain.
const reasonDraining = "draining"

// isDrained reports whether a drain kept the attempt from being sent. Unlike other refusals, that one
// replaces an earlier answer, so that every call that was waiting ends in the same way.
func (r result) isDrained() bool { return r.isLocal() && errors.Is(r.err, layer.ErrDraining) }

// drained is the error of a call whose backoff a drain has ended.
func (c *call) drained(failed result) error {
	refusal := layer.Drained()
	if failed.resp != nil {
		refusal.Err = fmt.Errorf("%w, so status %d is not retried", refusal.Err, failed.resp.StatusCode)
	} else {
		refusal.Err = fmt.Errorf("%w, so a failed attempt is not retried", refusal.Err)
	}
	transport.Emit(c.req, transport.Event{Kind: transport.EventRefusal, Layer: refusal.Layer, Err: refusal})
	return refusal
}
