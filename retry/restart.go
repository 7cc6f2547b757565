package retry

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/signal"
)

// restartTime is how long a server may take to restart without costing a call its attempts.
const restartTime = 2 * time.Second

// untilRestarted is what to add to the backoff before the last attempt, so that it comes after a restart.
// Jitter alone can spend all four attempts in a tenth of a second. It adds nothing if the user has set the
// attempts or the backoff, or if the call has somewhere else to go, and it takes at most half of room.
func (c *call) untilRestarted(failed result, room time.Duration) time.Duration {
	if c.firstFailed.IsZero() {
		c.firstFailed = time.Now()
	}
	isLast := c.retries+2-c.quotaWait.uncounted == c.MaxAttempts
	if !isLast || !c.hasDefaultAttempts() || !c.unset.backoff || !mayBeRestarting(failed) || layer.HasFallback(c.req.Context()) {
		return 0
	}
	return max(0, min(restartTime-time.Since(c.firstFailed), room/2))
}

func mayBeRestarting(failed result) bool {
	if failed.err != nil {
		return true
	}
	status := failed.resp.StatusCode
	return (status == http.StatusBadGateway || status == http.StatusServiceUnavailable) && signal.Read(failed.resp).Kind == signal.Failed
}
