package llm

import (
	"context"
	"io"
	"net/http"

	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/transport"
)

// reader finds out what a request asks of a model.
type reader struct{ maxBody int64 }

// parsed travels in the context, so that a request that no layer has changed is parsed once.
type parsed struct {
	call *llmwire.Call // nil if the request could not be read
	body io.ReadCloser
}

type parsedKey struct{}

// read returns a nil call for another endpoint, or for a body that is compressed, too long or not a
// JSON object. Send the request that it returns. After an error the body is closed.
func (r reader) read(req *http.Request, e llmwire.Endpoint) (*http.Request, *llmwire.Call, error) {
	if !e.API.IsMetered() {
		return req, nil, nil
	}
	var call *llmwire.Call
	if !llmwire.IsEncoded(req.Header) {
		buffered, body, _, err := reqbody.Buffer(req, r.maxBody)
		if err != nil {
			_, err = transport.Outcome{}.Record(nil, err)
			return nil, nil, err
		}
		req = buffered
		call, _ = llmwire.Parse(e, req.URL, body)
	}
	return remember(req, call), call, nil
}

func remember(req *http.Request, call *llmwire.Call) *http.Request {
	return req.WithContext(context.WithValue(req.Context(), parsedKey{}, parsed{call, req.Body}))
}

// rewrite returns req, which was read as from, changed into to.
func rewrite(req *http.Request, from, to *llmwire.Call) *http.Request {
	if to == from {
		return req
	}
	_ = req.Body.Close()
	req = reqbody.With(req, to.Body)
	req.URL = to.URL
	return remember(req, to)
}

// reread is read for the layers beneath the first.
func (r reader) reread(req *http.Request) (*http.Request, *llmwire.Call, error) {
	e := llmwire.EndpointOf(req)
	earlier, ok := req.Context().Value(parsedKey{}).(parsed)
	if ok && e.API.IsMetered() && (earlier.call == nil || earlier.body == req.Body && earlier.call.URL == req.URL) {
		return req, earlier.call, nil
	}
	return r.read(req, e)
}
