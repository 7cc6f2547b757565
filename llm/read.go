package llm

import (
	"bytes"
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
// model's request. Send the request that it returns. After an error the body is closed.
func (r reader) read(req *http.Request, e llmwire.Endpoint, earlier *llmwire.Call) (*http.Request, *llmwire.Call, error) {
	if !e.API.IsMetered() {
		return req, nil, nil
	}
	if llmwire.IsEncoded(req.Header) {
		return remember(req, nil), nil, nil
	}
	req, body, _, err := reqbody.Buffer(req, r.maxBody)
	if err != nil {
		_, err = transport.Outcome{}.Record(nil, err)
		return nil, nil, err
	}
	call := earlier
	if call == nil || *call.URL != *req.URL || !bytes.Equal(call.Body, body) {
		var ok bool
		if call, ok = llmwire.Parse(e, req.URL, body); !ok || !call.IsToAModel() {
			call = nil
		}
	}
	return remember(req, call), call, nil
}

// reread is read for the layers beneath the first.
func (r reader) reread(req *http.Request) (*http.Request, *llmwire.Call, error) {
	e := llmwire.EndpointOf(req)
	earlier, ok := req.Context().Value(parsedKey{}).(parsed)
	if ok && e.API.IsMetered() && (earlier.call == nil || earlier.body == req.Body && *earlier.call.URL == *req.URL) {
		return req, earlier.call, nil
	}
	return r.read(req, e, earlier.call)
}

func remember(req *http.Request, call *llmwire.Call) *http.Request {
	return req.WithContext(context.WithValue(req.Context(), parsedKey{}, parsed{call, req.Body}))
}

// withBody replaces a body that read has put in memory.
func withBody(req *http.Request, body []byte) *http.Request {
	_ = req.Body.Close()
	return reqbody.With(req, body)
}
