package llm

import (
	"cmp"

	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/internal/quota"
)

// firstGuessAtOutput stands for an answer's length until some have been seen.
const firstGuessAtOutput = 1024

// output is a guess at what j will generate. A request's cap is often far above its answer.
func (j *job) output() int64 {
	if j.call.API == llmwire.Embeddings {
		return 0
	}
	return min(cmp.Or(j.call.MaxOutput, firstGuessAtOutput), firstGuessAtOutput)
}

// charge is what a call is expected to take from one limit.
type charge struct {
	tokens float64
	// firm is set if the provider will ask for at least this much before it runs the call.
	firm bool
}

// chargeOf follows each provider's rule. OpenAI charges the larger of the prompt and the cap on
// output. The others charge what is really read and generated, and Anthropic not what its cache holds.
func chargeOf(j *job, unit quota.Unit) charge {
	switch {
	case unit == quota.OutputTokens:
		return charge{float64(j.output()), false}
	case unit == quota.Tokens && j.call.API.IsOpenAI():
		return charge{float64(max(j.input, j.call.MaxOutput)), true}
	}
	return charge{float64(j.input), !j.call.Cacheable}
}

// usedOf is what a call turned out to take from one limit.
func usedOf(api llmwire.API, u llmwire.Usage, unit quota.Unit) float64 {
	if api == llmwire.Anthropic {
		u.Input -= u.Cached
	}
	switch unit {
	case quota.InputTokens:
		return float64(u.Input)
	case quota.OutputTokens:
		return float64(u.Output)
	default:
		return float64(u.Input + u.Output)
	}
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
