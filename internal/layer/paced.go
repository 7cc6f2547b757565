package layer

import (
	"context"
	"net/http"

	"github.com/steady/steady/transport"
)

// responseMark is the key under which a marked response is found in its own request's context.
type responseMark uint8

const (
	paced responseMark = iota
	temporary
)

// MarkPaced says that resp, the answer to req, is a quota's refusal, and that a limiter will hold its
// retry until it can pass. Such a retry adds no load, and the refusal says nothing of the server's health.
func MarkPaced(req *http.Request, resp *http.Response) { paced.set(req, resp) }

// IsPaced reports whether resp, which may be nil, has the mark of MarkPaced.
func IsPaced(resp *http.Response) bool { return paced.isOn(resp) }

// MarkTemporary says of a paced refusal that the quota has admitted calls like req, and that nothing points to
// req itself as the reason. So waiting is all that it takes.
func MarkTemporary(req *http.Request, resp *http.Response) { temporary.set(req, resp) }

// IsTemporary reports whether resp, which may be nil, has the mark of MarkTemporary.
func IsTemporary(resp *http.Response) bool { return temporary.isOn(resp) }

func (m responseMark) set(req *http.Request, resp *http.Response) {
	outcome := transport.OutcomeOf(resp, nil)
	if resp.Request != nil {
		req = resp.Request
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), m, resp))
	_, _ = outcome.Record(resp, nil) // the record belonged to the request that was replaced
}

func (m responseMark) isOn(resp *http.Response) bool {
	return resp != nil && resp.Request != nil && resp.Request.Context().Value(m) == resp
}
