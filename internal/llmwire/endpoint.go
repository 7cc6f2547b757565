// Package llmwire knows the wire formats of the model APIs: which requests are generation, where
// they name their model, how large they are, and where their answers report usage.
package llmwire

import (
	"net/http"
	"net/url"
	"strings"
)

// API is a format of request and answer.
type API int

// The APIs.
const (
	Other API = iota
	Chat      // OpenAI's chat completions, and the gateways that copy them
	Responses
	Embeddings
	Anthropic
	Gemini
	// Stateless is a POST that changes nothing and is not metered, such as counting tokens.
	Stateless
)

// IsMetered reports whether calls to the API run a model and report its usage.
func (a API) IsMetered() bool { return a != Other && a != Stateless }

// IsOpenAI reports whether the API is one of OpenAI's.
func (a API) IsOpenAI() bool { return a == Chat || a == Responses || a == Embeddings }

// Endpoint is what a request's method and path tell.
type Endpoint struct {
	API API
	// model is where the escaped path names the model, if it does.
	model span
	// streams is set if the path itself asks for a stream.
	streams bool
}

// span is a range of bytes.
type span struct{ from, to int }

func (s span) empty() bool { return s.from == s.to }

// endpoints go by the end of the path, since gateways and clouds each have their own prefix.
var endpoints = [...]struct {
	suffix     string
	api        API
	modelAfter string // what comes before the model, where the path names one
	streams    bool
}{
	{"/chat/completions", Chat, "/openai/deployments/", false},
	{"/responses", Responses, "", false},
	{"/embeddings", Embeddings, "/openai/deployments/", false},
	{"/v1/messages", Anthropic, "", false},
	{":generateContent", Gemini, "/models/", false},
	{":streamGenerateContent", Gemini, "/models/", true},
	{"/messages/count_tokens", Stateless, "", false},
	{"/responses/input_tokens", Stateless, "", false},
	{"/v1/moderations", Stateless, "", false},
	{":countTokens", Stateless, "", false},
	{":embedContent", Stateless, "", false},
	{":batchEmbedContents", Stateless, "", false},
}

// EndpointOf recognises req.
func EndpointOf(req *http.Request) Endpoint {
	if req.Method != http.MethodPost {
		return Endpoint{}
	}
	path := req.URL.EscapedPath()
	for _, known := range endpoints {
		before, ok := strings.CutSuffix(path, known.suffix)
		if !ok {
			continue
		}
		e := Endpoint{API: known.api, streams: known.streams}
		if at := strings.LastIndex(before, known.modelAfter); at >= 0 {
			e.model = span{at + len(known.modelAfter), len(before)}
		}
		return e
	}
	return Endpoint{}
}

// ModelIsInURL reports whether the path names the model. If it does, the body's is ignored.
func (e Endpoint) ModelIsInURL() bool { return !e.model.empty() }

func (e Endpoint) modelIn(u *url.URL) string {
	model, _ := url.PathUnescape(u.EscapedPath()[e.model.from:e.model.to]) // an escaped path is well formed
	return model
}

func (e Endpoint) withModel(u *url.URL, model string) *url.URL {
	if e.API == Gemini {
		model = strings.TrimPrefix(model, "models/") // Google's SDKs take a name in either form
	}
	out, path := *u, u.EscapedPath()
	out.RawPath = path[:e.model.from] + url.PathEscape(model) + path[e.model.to:]
	out.Path, _ = url.PathUnescape(out.RawPath)
	return &out
}
