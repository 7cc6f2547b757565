package layer

import (
	"context"
	"net/http"

	"github.com/steady/steady/transport"
)

type pacedKey struct{}

// MarkPaced says that resp, the answer to req, is a quota's refusal, and that a limiter will hold its
// retry until it can pass. Such a retry adds no load, and the refusal says nothing of the server's health.
func MarkPaced(req *http.Request, resp *http.Response) {
	outcome := transport.OutcomeOf(resp, nil)
	if resp.Request != nil {
		req = resp.Request
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), pacedKey{}, resp))
	_, _ = outcome.Record(resp, nil) // the record belonged to the request that was replaced
}

// IsPaced reports whether resp, which may be nil, has the mark of MarkPaced.
func IsPaced(resp *http.Response) bool {
	return resp != nil && resp.Request != nil && resp.Request.Context().Value(pacedKey{}) == resp
}
