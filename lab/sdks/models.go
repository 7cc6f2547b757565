package sdks

import (
	"net/http"

	"github.com/steady/steady"
	"github.com/steady/steady/llm"
)

// Apology is the answer when every model is down.
const Apology = "Sorry, I can't answer just now."

// NewModelStack returns a stack for any of the four model SDKs. A nil base means the default.
func NewModelStack(base http.RoundTripper) *llm.Stack {
	return llm.New(llm.Config{
		Stack:       steady.Config{Base: base},
		Models:      []string{"large", "small"}, // your vendor's names, in the order to try them
		LastResort:  llm.Reply(Apology),
		StreamUsage: true, // or OpenAI's streamed chats report no tokens
		Prices: map[string]llm.Price{ // for a million tokens
			"large": {Input: llm.Dollars(2.50), Cached: llm.Dollars(1.25), Output: llm.Dollars(10)},
			"small": {Input: llm.Dollars(0.15), Cached: llm.Dollars(0.075), Output: llm.Dollars(0.60)},
		},
	})
}
