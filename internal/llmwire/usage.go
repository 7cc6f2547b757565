package llmwire

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

// Usage is a count of tokens, with the same arithmetic for every provider.
type Usage struct {
	Input          int64 // all of the prompt
	Cached         int64 // the part of Input that was read from a cache
	CacheWrite     int64 // the part of Input that was written to one
	CacheWriteHour int64 // the part of CacheWrite that is kept for an hour
	CacheWrite12h  int64 // the part of CacheWrite that is kept for 12 hours
	Output         int64 // all that was generated
	Reasoning      int64 // the part of Output that was thinking
}

// The counts that a usage object may have. Those before outputCount are of the prompt.
const (
	inputCount = iota
	cachedCount
	writeCount
	writeHourCount
	write12hCount
	toolInputCount
	outputCount
	reasoningCount
	totalCount
	otherCount // of anything that is not billed at the model's price for text
	countKinds
)

func kindOf(name string) (kind int, ok bool) {
	switch name {
	case "prompt_tokens", "input_tokens", "promptTokenCount", "inputTokens", "inputTokenCount", "prompt_eval_count":
		return inputCount, true
	case "cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount", "prompt_cache_hit_tokens",
		"cacheReadInputTokens", "cacheReadInputTokenCount", "prompt_eval_cached_count":
		return cachedCount, true
	case "cache_write_tokens", "cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount":
		return writeCount, true
	case "ephemeral_1h_input_tokens":
		return writeHourCount, true
	case "ttl_12h_tokens":
		return write12hCount, true
	case "toolUsePromptTokenCount":
		return toolInputCount, true
	case "completion_tokens", "output_tokens", "candidatesTokenCount", "outputTokens", "outputTokenCount", "eval_count":
		return outputCount, true
	case "reasoning_tokens", "thinking_tokens", "thoughtsTokenCount":
		return reasoningCount, true
	case "total_tokens":
		return totalCount, true
	case "web_search_requests", "audio_tokens":
		return otherCount, true
	}
	return 0, false
}

// counts is usage in a provider's own arithmetic.
type counts [countKinds]int64

const absent = -1

func countsOf(usage gjson.Result) (c counts, iterations gjson.Result) {
	for kind := range c {
		c[kind] = absent
	}
	for key, value := range usage.ForEach {
		switch key.Str {
		case "prompt_tokens_details", "completion_tokens_details", "input_tokens_details", "output_tokens_details", "cache_creation", "server_tool_use":
			for part, value := range value.ForEach {
				c.note(part.Str, value)
				if part.Str == "cache_write_tokens_details" {
					c.note("ttl_12h_tokens", value.Get("ttl_12h_tokens"))
				}
			}
		case "cacheDetails":
			c.note("ephemeral_1h_input_tokens", value.Get(`#(ttl=="1h").inputTokens`))
		case "iterations":
			iterations = value
		default:
			c.note(key.Str, value)
		}
	}
	return c, iterations
}

// note keeps the largest of a count's names, since some gateways send them all, most as zero.
func (c *counts) note(name string, value gjson.Result) {
	if kind, ok := kindOf(name); ok && value.Type == gjson.Number && value.Num >= 0 {
		c[kind] = max(c[kind], count(value))
	}
}

// reported is what an answer has said of its usage so far.
type reported struct {
	latest, compaction counts
	otherCharges       bool
}

// update reads a usage object, and reports whether it held a count.
func (r *reported) update(usage gjson.Result) bool {
	c, iterations := countsOf(usage)
	overwrite(r.latest[:outputCount], c[:outputCount])
	overwrite(r.latest[outputCount:otherCount], c[outputCount:otherCount])
	r.otherCharges = r.otherCharges || c[otherCount] > 0
	if iterations.IsArray() {
		r.updateSteps(iterations)
	}
	return slices.Max(c[:]) != absent
}

// updateTools reads what OpenAI's built-in tools have used.
func (r *reported) updateTools(usage gjson.Result) {
	r.otherCharges = r.otherCharges || usage.Get("web_search.num_requests").Num > 0 || usage.Get("image_gen.total_tokens").Num > 0
}

// set takes one count that stands outside a usage object, and reports whether it is one.
func (r *reported) set(kind int, text string) bool {
	n, err := strconv.ParseUint(text, 10, 63)
	if err == nil {
		r.latest[kind] = int64(min(n, MaxCount))
	}
	return err == nil
}

// readHeaders takes the counts that Bedrock sends with an answer in any model's format, and reports whether there were any.
func (r *reported) readHeaders(h http.Header) bool {
	r.set(outputCount, h.Get("X-Amzn-Bedrock-Output-Token-Count"))
	r.set(cachedCount, h.Get("X-Amzn-Bedrock-Cache-Read-Input-Token-Count"))
	r.set(writeCount, h.Get("X-Amzn-Bedrock-Cache-Write-Input-Token-Count"))
	return r.set(inputCount, h.Get("X-Amzn-Bedrock-Input-Token-Count"))
}

// overwrite takes in a stream's running totals, which may leave out a count that has not changed.
// Nothing but zeros is a gateway's way of leaving them all out.
func overwrite(earlier, later []int64) {
	if slices.Max(later) <= 0 {
		return
	}
	for i, n := range later {
		if n != absent {
			earlier[i] = n
		}
	}
}

// updateSteps finds the steps that Anthropic bills apart from its totals.
func (r *reported) updateSteps(iterations gjson.Result) {
	r.compaction = counts{}
	for _, step := range iterations.ForEach {
		switch step.Get("type").Str {
		case "message":
		case "compaction":
			c, _ := countsOf(step)
			r.compaction.add(c)
		default:
			r.otherCharges = true
		}
	}
}

func (c *counts) add(more counts) {
	for kind, n := range more {
		c[kind] += max(0, n)
	}
}

// normal converts to the common arithmetic, in which no part is larger than its whole.
func (r *reported) normal(api API) Usage {
	c := r.latest
	switch api {
	case Anthropic, Converse, Invoke:
		c.add(r.compaction)
		c[inputCount] += c[cachedCount] + c[writeCount]
	case Gemini:
		c[inputCount] += c[toolInputCount]
		c[outputCount] += c[reasoningCount]
	case Embeddings:
		c[inputCount] = max(c[inputCount], c[totalCount])
	}
	u := Usage{
		Input: max(c[inputCount], c[cachedCount]+c[writeCount]), Cached: c[cachedCount],
		CacheWrite: c[writeCount], CacheWriteHour: min(c[writeHourCount], c[writeCount]),
		Output: max(c[outputCount], c[reasoningCount]), Reasoning: c[reasoningCount],
	}
	u.CacheWrite12h = min(c[write12hCount], u.CacheWrite-u.CacheWriteHour)
	if api.IsOpenAI() && u.Input > 0 {
		// xAI, and Gemini in OpenAI's format, bill reasoning but leave it out of the output's count.
		u.Output = max(u.Output, c[totalCount]-u.Input)
	}
	return u
}
