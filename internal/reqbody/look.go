package reqbody

import (
	"context"
	"io"
	"net/http"
	"slices"
)

// InMemory returns a copy of a body such as http.NewRequest makes, and leaves the request as it is.
// It returns nil for any other body, and for one of more than limit bytes.
func InMemory(req *http.Request, limit int64) []byte {
	if isEmpty(req) || req.GetBody == nil || req.ContentLength > limit || !hasOwnReader(req) {
		return nil
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil || int64(len(data)) > limit {
		return nil
	}
	return data
}

// Look returns the body after an attempt, or nil if it is gone or has more than limit bytes. Like Next,
// it may shut that attempt's reader. It never waits for the rest of a stream, which may not come.
func (r *Replay) Look(ctx context.Context, limit int64) []byte {
	switch {
	case r.req.ContentLength > limit:
		return nil
	case r.recording != nil:
		return r.recording.whole(r.req.ContentLength, limit)
	}
	req, err := r.Next(ctx)
	if err != nil {
		return nil
	}
	req, data, whole, err := Buffer(req, limit)
	if err == nil && !whole {
		_ = req.Body.Close()
	}
	return data
}

// whole returns the recorded bytes if they are all of the body. declared is its ContentLength.
func (r *recording) whole(declared, limit int64) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := r.data.size
	if r.lost || size > limit || r.err == nil && size != declared {
		return nil
	}
	return append(slices.Concat(r.data.full...), r.data.last...)
}
