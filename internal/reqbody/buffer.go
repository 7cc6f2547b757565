package reqbody

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/steady/steady/internal/layer"
)

// Buffer reads a body of at most limit bytes into memory, for a layer that has to look at it. Send
// out in place of req: it has the same bytes, and its GetBody gives readers that share nothing.
// If the body is longer, whole is false, data is nil, and out still sends all of it.
// After an error the body is closed.
func Buffer(req *http.Request, limit int64) (out *http.Request, data []byte, whole bool, err error) {
	if isEmpty(req) {
		return req, nil, true, nil
	}
	if req.ContentLength > limit {
		return req, nil, false, nil
	}
	ctx, body := req.Context(), req.Body
	var seekable rewinder
	if req.GetBody == nil {
		seekable = rewinderOf(body)
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = body.Close() }) // ends a Read that blocks
	read := bytes.NewBuffer(make([]byte, 0, max(0, req.ContentLength)+bytes.MinRead))
	_, err = read.ReadFrom(io.LimitReader(body, max(limit, limit+1))) // the larger, should limit+1 overflow
	if !keepOpen() {
		return nil, nil, false, layer.Cause(ctx)
	}
	if err == nil && int64(read.Len()) > limit {
		if seekable != nil && seekable.rewind() == nil {
			return req, nil, false, nil // so that a layer beneath can rewind it too
		}
		out = req.WithContext(ctx)
		out.Body = joined{io.MultiReader(read, body), body}
		return out, nil, false, nil
	}
	_ = body.Close()
	if err != nil {
		return nil, nil, false, err
	}
	out = With(req, read.Bytes())
	if req.ContentLength > 0 || len(req.Trailer) > 0 {
		out.ContentLength = req.ContentLength // a wrong length stays an error, and trailers need chunks
	}
	return out, read.Bytes(), true, nil
}

// With returns a shallow copy of req whose body is data. It does not close the body of req.
func With(req *http.Request, data []byte) *http.Request {
	out := req.WithContext(req.Context())
	out.ContentLength = int64(len(data))
	out.GetBody = func() (io.ReadCloser, error) {
		if len(data) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	out.Body, _ = out.GetBody()
	return out
}

type joined struct {
	io.Reader
	io.Closer
}
