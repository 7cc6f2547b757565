package reqbody

import (
	"io"
	"net/http"
	"os"

	"github.com/steady/steady/transport"
)

// Watch returns req with a body of which Broken can tell. It leaves alone a body that can be fetched
// again, which is seldom a stream, and a file, whose errors name it and which net/http sends faster.
func Watch(req *http.Request) *http.Request {
	if req.GetBody != nil || isEmpty(req) {
		return req
	}
	switch req.Body.(type) {
	case *playback, *lease, *os.File:
		return req
	}
	out := req.WithContext(req.Context())
	out.Body = newLease(req.Body)
	return out
}

// Broken reports whether the source of body failed while it was being sent, which net/http's error
// does not tell from a failure of the connection. It knows of the bodies that Watch and Replay make.
func Broken(body io.ReadCloser) bool {
	switch b := body.(type) {
	case *lease:
		return b.broken.Load()
	case *playback:
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.broken
	}
	return false
}

// sourceError is the error of an upload whose source failed with err. The source may be another call,
// whose proof that it was never sent is not true of the upload.
func sourceError(err error) error {
	_, err = transport.Outcome{Attempts: 1, MayHaveRun: true}.Record(nil, err)
	return err
}

func isFailure(readErr error) bool {
	return readErr != nil && readErr != io.EOF //nolint:errorlint // to net/http, a wrapped EOF is a failure
}
