package observe

import (
	"context"
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/timeline"
)

// CallID returns the id that is logged as call_id, from the context that an [transport.Observer] or a layer is
// given. A call's attempts and redirects share it, as do all the calls of one [TrackTimeline]. It is ""
// for a call that has neither an observer in its stack nor a timeline.
func CallID(ctx context.Context) string {
	if id := idOf(ctx); id != 0 {
		return formatID(id)
	}
	return ""
}

func formatID(id uint64) string { return fmt.Sprintf("%016x", id) }

// idOf returns the id of the call that ctx belongs to, or zero. Of two that differ, one has ended, and its
// context has been reused for the other.
func idOf(ctx context.Context) uint64 {
	observed, _ := ctx.Value(callKey{}).(*call)
	switch recorded := timeline.CallOf(ctx); {
	case recorded.Running(), recorded != nil && observed == nil:
		return recorded.ID
	case observed != nil:
		return observed.id
	}
	return 0
}

// idFor returns the id of the call that req is a part or a redirect of, or else a new one.
func idFor(req *http.Request) uint64 {
	ctx := req.Context()
	if outer, ok := ctx.Value(callKey{}).(*call); ok && !outer.ended.Load() || timeline.CallOf(ctx).Running() {
		return idOf(ctx)
	}
	if hop := req.Response; hop != nil && hop.Request != nil {
		if id := idOf(hop.Request.Context()); id != 0 {
			return id
		}
	}
	return timeline.NewID()
}
