// Package llmwire knows the wire formats of the model APIs: which requests are generation, where
// they name their model, how large they are, and where their answers report usage.
package llmwire

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// API is a format of request and answer.
type API int

// The APIs. Those from Chat on are metered.
const (
	// Other is a request that runs no model: any but a POST, or one that manages files and the like.
	Other API = iota
	// Stateless is a POST that changes nothing and costs nothing, such as counting tokens.
	Stateless
	// Billed is a POST that runs a model, in a format that is not read, such as making an image.
	Billed
	// Unknown is any other POST. It may run a model.
	Unknown

	Chat // OpenAI's chat and legacy completions, and the gateways that copy them
	Responses
	Embeddings
	Anthropic
	Gemini
	Converse // Bedrock's
	Invoke   // Bedrock's, which wraps each model's own format
	Ollama
)

// IsMetered reports whether calls to the API run a model and report its usage.
func (a API) IsMetered() bool { return a >= Chat }

// IsOpenAI reports whether the API is one of OpenAI's.
func (a API) IsOpenAI() bool { return a == Chat || a == Responses || a == Embeddings }

// Endpoint is what a request's method and path tell.
type Endpoint struct {
	API API
	// model is where the escaped path names the model, if it does.
	model  span
	traits trait
}

// trait is a set of facts about an endpoint.
type trait uint8

const (
	streams    trait = 1 << iota // the path itself asks for a stream
	secondary                    // see [Endpoint.IsSecondary]
	needsModel                   // other services have this ending too, so the path must name a model
	repeatable                   // it is not metered, and to run it twice does no harm
)

func (e Endpoint) has(t trait) bool { return e.traits&t != 0 }

// IsSecondary reports whether the endpoint has models or a format of its own, beside a vendor's main
// one. A list of models may not be meant for it, and [Call.Reply] cannot answer it.
func (e Endpoint) IsSecondary() bool { return e.has(secondary) }

// IsRepeatable reports whether any request to the endpoint may be sent twice, whatever its body.
func (e Endpoint) IsRepeatable() bool { return e.API == Stateless || e.has(repeatable) }

// span is a range of bytes.
type span struct{ from, to int }

func (s span) empty() bool { return s.from == s.to }

// endpoints go by the end of the path, since gateways and clouds each have their own prefix. The
// first that matches counts.
var endpoints = [...]struct {
	suffix     string
	api        API
	modelAfter string // what comes before the model, where the path names one
	traits     trait
}{
	{"/chat/completions", Chat, "/openai/deployments/", 0},
	{"/responses", Responses, "", 0},
	{"/embeddings", Embeddings, "/openai/deployments/", 0},
	{"/v1/messages", Anthropic, "", 0},
	{":generateContent", Gemini, "/models/", 0},
	{":streamGenerateContent", Gemini, "/models/", streams},

	{"/messages/count_tokens", Stateless, "", 0},
	{"/responses/input_tokens", Stateless, "", 0},
	{"/v1/moderations", Stateless, "", 0},
	{":countTokens", Stateless, "", 0},
	{"/count-tokens:rawPredict", Stateless, "", 0},
	{"/count-tokens", Stateless, "/model/", needsModel},

	{"/completions", Chat, "/openai/deployments/", secondary},
	{"/responses/compact", Responses, "", secondary},
	{":rawPredict", Anthropic, "/publishers/anthropic/models/", secondary | needsModel},
	{":streamRawPredict", Anthropic, "/publishers/anthropic/models/", secondary | needsModel | streams},
	{"/converse", Converse, "/model/", secondary | needsModel},
	{"/converse-stream", Converse, "/model/", secondary | needsModel | streams},
	{"/invoke", Invoke, "/model/", secondary | needsModel},
	{"/invoke-with-response-stream", Invoke, "/model/", secondary | needsModel | streams},
	{"/api/chat", Ollama, "", secondary},
	{"/api/generate", Ollama, "", secondary},
	{"/api/embed", Embeddings, "", secondary},

	{":embedContent", Billed, "", repeatable},
	{":batchEmbedContents", Billed, "", repeatable},
}

var (
	billedSuffixes = []string{
		"/images/generations", "/images/edits", "/images/variations", "/audio/speech", "/audio/transcriptions", "/audio/translations",
		"/v1/videos", "/v1/videos/edits", "/v1/videos/extensions", "/v1/threads/runs",
		"/v1/batches", "/v1/messages/batches", "/fine_tuning/jobs", "/v1beta/interactions", "/async-invoke", "/rerank",
		":predict", ":predictLongRunning", ":rawPredict", ":streamRawPredict", ":batchGenerateContent",
	}
	freeSuffixes = []string{"/files", "/uploads", "/parts", "/cancel", ":cancel", "/conversations", "/items", "/api/show", "/api/pull"}
)

// EndpointOf recognises req.
func EndpointOf(req *http.Request) Endpoint {
	if req.Method != http.MethodPost {
		return Endpoint{}
	}
	path := req.URL.EscapedPath()
	for _, known := range &endpoints {
		before, ok := strings.CutSuffix(path, known.suffix)
		if !ok {
			continue
		}
		e := Endpoint{API: known.api, traits: known.traits}
		if at := strings.LastIndex(before, known.modelAfter); at >= 0 {
			e.model = span{at + len(known.modelAfter), len(before)}
		}
		if e.ModelIsInURL() || !e.has(needsModel) {
			return e
		}
	}
	ends := func(suffix string) bool { return strings.HasSuffix(path, suffix) }
	switch {
	case slices.ContainsFunc(billedSuffixes, ends):
		return Endpoint{API: Billed}
	case slices.ContainsFunc(freeSuffixes, ends):
		return Endpoint{}
	}
	return Endpoint{API: Unknown}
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
