package tokenlimit

import (
	"sync/atomic"

	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/internal/quota"
)

// Call is a request to one model. All its attempts share it.
type Call struct {
	Request *llmwire.Call
	// Model is the name that keys and labels give it.
	Model string
	// Input is the estimate of the prompt's tokens.
	Input int64

	// tooFew is what the provider had left when it last refused the call for tokens.
	tooFew atomic.Int64
}

// estimate is what a call is expected to take from one limit.
type estimate struct {
	tokens float64
	// upFront is set if the provider will ask for at least this much before it runs the call.
	upFront bool
}

// estimateOf follows each provider's rule. OpenAI charges the larger of the prompt and the cap on
// output. The others charge what is really read and generated, and Anthropic not what its cache holds.
func estimateOf(req *llmwire.Call, input int64, unit quota.Unit) estimate {
	switch {
	case unit == quota.OutputTokens:
		return estimate{float64(req.LikelyOutput()), false}
	case unit == quota.Tokens && req.API.IsOpenAI():
		return estimate{float64(max(input, req.MaxOutput)), true}
	}
	return estimate{float64(input), !req.Cacheable}
}

// bias compares what recent calls used with what they were expected to, as sums that fade.
type bias struct{ calls, expected, used float64 }

func (b *bias) add(expected, used float64) {
	const memory = 0.95
	*b = bias{b.calls*memory + 1, b.expected*memory + expected, b.used*memory + used}
}

// worstCount is how many times its estimate a text is believed to be, at most.
const worstCount = 1.5

// ratio is as much of the bias as a wrong count of text can explain.
func (b *bias) ratio() float64 {
	if b.expected == 0 {
		return 1
	}
	return min(b.used/b.expected, worstCount)
}

// correct scales tokens by the ratio. The rest of the bias comes from answers, or from context that the
// provider keeps. It does not grow with a prompt, so it is added.
func (b *bias) correct(tokens float64) float64 {
	return tokens*b.ratio() + max(0, b.used-b.expected*b.ratio())/max(1, b.calls)
}
