package steadytest

import (
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Answer is the text that a model generates, whatever it is asked.
func Answer(model string) string { return "Hello from " + model + ", how can I help?" }

// modelOf reads the model from Gemini's path, or else from the body.
func modelOf(path string, body []byte) string {
	if _, rest, found := strings.Cut(path, "/models/"); found {
		model, _, _ := strings.Cut(rest, ":")
		return model
	}
	return gjson.GetBytes(body, "model").String()
}

// generation is a model's work, before a vendor gives it a shape.
type generation struct {
	model string
	words []string // of the answer, a token and a stream event each
	Usage
}

func (g generation) text() string { return strings.Join(g.words, "") }

// generationOf makes up usage from the request's size. The four counts differ, so that a client that
// confuses two of them disagrees with the ledger.
func generationOf(x *exchange) generation {
	const bytesPerToken, reasoning = 4, 3
	words := strings.SplitAfter(Answer(x.model), " ")
	input := len(x.body)/bytesPerToken + 1
	return generation{x.model, words, Usage{1, input, len(words) + reasoning, input / 4, reasoning}}
}

// format is how one API shapes a generation.
type format struct {
	unary    func(generation) object
	events   func(generation) []event
	overload event // what a stream says in place of its first event
	streamed bool
	silent   bool // the answer has no usage
}

func (p *Provider) generate(x *exchange, g generation, f format) {
	switch {
	case x.fault == OverloadedStream && f.streamed:
		x.stream([]event{f.overload}, 0)
		return
	case x.fault == OverloadedStream:
		x.fail(Overloaded)
		return
	case x.model == "" || !gjson.ValidBytes(x.body):
		x.fail(BadRequest)
		return
	}
	time.Sleep(x.latency)
	p.bill(x, g.Usage, !f.silent)
	if f.streamed {
		x.stream(f.events(g), p.cfg.ChunkDelay)
		return
	}
	x.reply(jsonAnswer(http.StatusOK, f.unary(g)))
}

func (x *exchange) asks(field string) bool { return gjson.GetBytes(x.body, field).Bool() }

// overload is the data of the vendor's overload error.
func (x *exchange) overload() []byte {
	_, body := x.vendor.failure(Overloaded)
	return encode(body)
}
