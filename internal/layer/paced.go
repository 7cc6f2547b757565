package layer

import (
	"context"
	"net/http"
	"time"

	"github.com/steady/steady/transport"
)

// responseMark is the key under which a marked response is found in its own request's context.
type responseMark uint8

const (
	paced responseMark = iota
	temporary
)

// marked is the value of a mark.
type marked struct {
	resp    *http.Response
	reserve time.Duration
}

// MarkPaced says that resp, the answer to req, is a quota's refusal, and that a limiter will hold its
// retry until it can pass. Such a retry adds no load, and the refusal says nothing of the server's health.
// reserve is the time that such a call is sure to need for its answer, or zero.
func MarkPaced(req *http.Request, resp *http.Response, reserve time.Duration) {
	paced.set(req, marked{resp, reserve})
}

// ReserveOf returns the reserve that was given to MarkPaced, or zero.
func ReserveOf(resp *http.Response) time.Duration { return paced.on(resp).reserve }

// IsPaced reports whether resp, which may be nil, has the mark of MarkPaced.
func IsPaced(resp *http.Response) bool { return paced.on(resp).resp != nil }

// MarkTemporary says of a paced refusal that the quota has admitted calls like req, and that nothing points to
// req itself as the reason. So waiting is all that it takes.
func MarkTemporary(req *http.Request, resp *http.Response) { temporary.set(req, marked{resp: resp}) }

// IsTemporary reports whether resp, which may be nil, has the mark of MarkTemporary.
func IsTemporary(resp *http.Response) bool { return temporary.on(resp).resp != nil }

func (m responseMark) set(req *http.Request, value marked) {
	resp := value.resp
	outcome := transport.OutcomeOf(resp, nil)
	if resp.Request != nil {
		req = resp.Request
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), m, value))
	_, _ = outcome.Record(resp, nil) // the record belonged to the request that was replaced
}

func (m responseMark) on(resp *http.Response) marked {
	if resp != nil && resp.Request != nil {
		if value, _ := resp.Request.Context().Value(m).(marked); value.resp == resp {
			return value
		}
	}
	return marked{}
}
