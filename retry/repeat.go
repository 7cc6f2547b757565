package retry

import (
	"github.com/steady/steady/internal/readproof"
	"github.com/steady/steady/transport"
)

// mayRepeat reports whether the call can be sent again although it may have run. It is asked only after
// a failure, so a healthy call never pays for the look at its body.
func (c *call) mayRepeat() bool {
	req, ctx := c.req, c.req.Context()
	if c.RepeatWrites {
		req = req.WithContext(transport.WithRepeatable(ctx, transport.RepeatAtOrigin))
	}
	return transport.RepeatableOf(req) != transport.RepeatNever ||
		req.URL != nil && readproof.Of(req, func() []byte { return c.replay.Look(ctx, readproof.MaxBody) })
}
