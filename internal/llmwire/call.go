package llmwire

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Call is a request to a model. It is never changed: WithModel returns another.
type Call struct {
	Endpoint
	URL  *url.URL
	Body []byte

	Model  string // empty if the request names none
	Stream bool
	// HasEffects is set if running the call twice would do more than cost twice.
	HasEffects bool
	// Input is an estimate of the prompt's tokens. MaxOutput is the request's cap, or 0.
	Input, MaxOutput int64
	// Cacheable is set if the provider may leave most of Input out of its quota.
	Cacheable bool

	models        []span // every top-level "model", since servers differ on which duplicate counts
	streamOptions span
}

// Parse reads a request to e. It reports false if body is not a JSON object.
func Parse(e Endpoint, u *url.URL, body []byte) (*Call, bool) {
	if !json.Valid(body) { // unlike gjson's, this check bounds the nesting
		return nil, false
	}
	root := gjson.ParseBytes(body)
	if !root.IsObject() {
		return nil, false
	}
	c := &Call{Endpoint: e, URL: u, Body: body, Stream: e.has(streams) || e.API == Ollama}
	var size promptSize
	choices := int64(1)
	for key, value := range root.ForEach {
		c.HasEffects = c.HasEffects || e.API == Ollama && !isOllamaField(key.Str)
		switch key.Str {
		case "model":
			c.Model, c.models = strings.Clone(value.Str), append(c.models, spanOf(value))
		case "stream":
			c.Stream = e.has(streams) || value.Type == gjson.True || e.API == Ollama && value.Type == gjson.Null
		case "stream_options":
			c.streamOptions = spanOf(value)
		case "max_tokens", "max_completion_tokens", "max_output_tokens":
			c.MaxOutput = max(c.MaxOutput, count(value))
		case "n", "best_of":
			choices = max(choices, count(value))
		case "inferenceConfig":
			c.MaxOutput = count(value.Get("maxTokens"))
		case "options":
			c.MaxOutput = max(c.MaxOutput, count(value.Get("num_predict")))
		case "generationConfig":
			c.MaxOutput, choices = count(value.Get("maxOutputTokens")), count(value.Get("candidateCount"))
		case "generation_config":
			c.MaxOutput, choices = count(value.Get("max_output_tokens")), count(value.Get("candidate_count"))
		default:
			c.HasEffects = c.HasEffects || hasEffects(key.Str, value)
			size.addField(key.Str, value)
		}
	}
	if e.ModelIsInURL() {
		c.Model = strings.Clone(e.modelIn(u))
	}
	c.MaxOutput = min(c.MaxOutput*max(1, choices), MaxCount)
	c.Input, c.Cacheable = size.tokens(), size.cacheable && (e.API == Anthropic || e.API == Converse || e.API == Invoke)
	return c, true
}

func spanOf(value gjson.Result) span { return span{value.Index, value.Index + len(value.Raw)} }

// MaxCount caps any count of tokens, so that sums and products of counts cannot overflow.
const MaxCount = 1 << 31

func count(value gjson.Result) int64 { return int64(min(max(0, value.Num), MaxCount)) }

// IsToAModel reports whether the call is surely one to a model. Services for text messages, surveys
// and vectors have /v1/messages, /responses and /embeddings too, and theirs must not be repeated.
func (c *Call) IsToAModel() bool {
	return c.Model != "" || c.API == Chat && !c.IsSecondary() || c.API == Gemini || c.API == Responses && gjson.GetBytes(c.Body, "prompt.id").Exists()
}

// CanChangeModel reports whether the request has a place for the model.
func (c *Call) CanChangeModel() bool { return c.ModelIsInURL() || len(c.models) > 0 }

// WithModel returns the call for another model. No other byte of its URL or body differs.
func (c *Call) WithModel(model string) *Call {
	if model == c.Model || !c.CanChangeModel() {
		return c
	}
	if c.ModelIsInURL() {
		out := *c
		out.URL = c.withModel(c.URL, model)
		out.model.to += len(out.URL.EscapedPath()) - len(c.URL.EscapedPath())
		out.Model = out.modelIn(out.URL)
		return &out
	}
	out := *c
	out.Model, out.models = model, make([]span, len(c.models))
	name := quote(model)
	body, from := make([]byte, 0, len(c.Body)+len(name)), 0
	for i, at := range c.models {
		body = append(body, c.Body[from:at.from]...)
		out.models[i] = span{len(body), len(body) + len(name)}
		body, from = append(body, name...), at.to
		if options := c.streamOptions; options.from >= from {
			out.streamOptions = span{options.from + len(body) - from, options.to + len(body) - from}
		}
	}
	body = append(body, c.Body[from:]...)
	out.Body = body
	return &out
}

// BodyAskingForUsage returns the body of a streamed chat call, changed to ask for its usage. It
// returns nil for any other call, and for one that says for itself whether it wants that.
func (c *Call) BodyAskingForUsage() []byte {
	const ask = `"include_usage":true`
	if c.API != Chat || c.IsSecondary() || !c.Stream {
		return nil
	}
	at := c.streamOptions
	options := gjson.ParseBytes(c.Body[at.from:at.to])
	switch {
	case at.empty():
		start := slices.Index(c.Body, '{') + 1
		return c.splice(span{start, start}, `"stream_options":{`+ask+`},`)
	case options.Type == gjson.Null, options.IsObject() && len(options.Map()) == 0:
		return c.splice(at, `{`+ask+`}`)
	case options.IsObject() && !options.Get("include_usage").Exists():
		return c.splice(span{at.from + 1, at.from + 1}, ask+`,`)
	}
	return nil
}

func (c *Call) splice(at span, text string) []byte {
	return slices.Concat(c.Body[:at.from], []byte(text), c.Body[at.to:])
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // no string fails
	return string(quoted)
}
