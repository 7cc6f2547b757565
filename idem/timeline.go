package idem

import (
	"time"

	"github.com/steady/steady/internal/timeline"
)

// recordWait adds the time that the call has spent in the layer to its timeline, if it has one. A call that
// met no duplicate can have waited only for the store.
func (c *call) recordWait() {
	recorded := timeline.CallOf(c.req.Context())
	if recorded == nil {
		return
	}
	reason := "store"
	if c.waitedForDuplicate || c.seen != nil {
		reason = "duplicate"
	}
	recorded.AddWait(reason, dedupeLayer, "", c.began, time.Now())
}
