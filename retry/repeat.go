package retry

import (
	"net/http"

	"github.com/steady/steady/internal/readproof"
)

// mayRepeat reports whether req can be sent again although it may have run. It is asked only after a
// failure, so a healthy call never pays for the look at its body.
func (c *call) mayRepeat(req *http.Request) bool {
	return c.Config.mayRepeat(req) ||
		req.URL != nil && readproof.Of(req, func() []byte { return c.replay.Look(req.Context(), readproof.MaxBody) })
}
