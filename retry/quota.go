package retry

import (
	"context"
	"net/http"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// uncountedBackoffs is how many uncounted attempts lengthen the backoff. The limiter does the waiting after that.
const uncountedBackoffs = 2

// quotaWait is the time that a call has spent waiting for a quota to come back.
type quotaWait struct {
	since     time.Time
	uncounted int // attempts that do not count towards the default MaxAttempts
	mistaken  int // 503s that were taken for faults, and may turn out to have been a limit's
}

// discount leaves an attempt uncounted if a quota that is known to come back refused it, for as long as the call
// may wait. A number of attempts that the user set is never stretched.
func (c *call) discount(ctx context.Context, failed result) {
	w := &c.quotaWait
	if !c.hasDefaultAttempts() || failed.resp == nil {
		return
	}
	temporary := layer.IsTemporary(failed.resp)
	if temporary || layer.IsPaced(failed.resp) {
		w.uncounted, w.mistaken = w.uncounted+w.mistaken, 0
	} else if failed.resp.StatusCode == http.StatusServiceUnavailable && w.since.IsZero() {
		w.mistaken++
	}
	if !temporary {
		return
	}
	if w.since.IsZero() {
		w.since = time.Now()
	}
	// An allowance in the context shrinks as it is used. The configured one is for each wait.
	if _, shrinks := transport.MaxWait(ctx); shrinks && layer.MayWait(ctx, 0) > 0 || time.Since(w.since) < layer.MayWait(ctx, c.MaxWait) {
		w.uncounted++
	}
}
