package llmwire

import "github.com/tidwall/gjson"

// Usage is a count of tokens, with the same arithmetic for every provider.
type Usage struct {
	Input          int64 // all of the prompt
	Cached         int64 // the part of Input that was read from a cache
	CacheWrite     int64 // the part of Input that was written to one
	CacheWriteHour int64 // the part of CacheWrite that is kept for an hour
	Output         int64 // all that was generated
	Reasoning      int64 // the part of Output that was thinking
}

// reported is usage in a provider's own arithmetic. Streams report running totals, and may leave
// out a count that has not changed, so a later report overwrites only the counts that it has.
type reported struct {
	Usage
	toolInput  int64
	compaction Usage
}

// update reads a usage object, and reports whether it held a count of input or output.
func (r *reported) update(usage gjson.Result) (counted bool) {
	for key, value := range usage.ForEach {
		if field := r.field(key.Str); field != nil && value.Type == gjson.Number && value.Num >= 0 {
			*field = count(value)
			counted = counted || field == &r.Input || field == &r.Output
		}
		switch key.Str {
		case "prompt_tokens_details", "completion_tokens_details", "input_tokens_details", "output_tokens_details", "cache_creation":
			r.updateDetails(value)
		case "iterations":
			r.updateCompaction(value)
		}
	}
	return counted
}

func (r *reported) field(name string) *int64 {
	switch name {
	case "prompt_tokens", "input_tokens", "promptTokenCount":
		return &r.Input
	case "completion_tokens", "output_tokens", "candidatesTokenCount":
		return &r.Output
	case "cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount":
		return &r.Cached
	case "cache_write_tokens", "cache_creation_input_tokens":
		return &r.CacheWrite
	case "ephemeral_1h_input_tokens":
		return &r.CacheWriteHour
	case "reasoning_tokens", "thinking_tokens", "thoughtsTokenCount":
		return &r.Reasoning
	case "toolUsePromptTokenCount":
		return &r.toolInput
	}
	return nil
}

func (r *reported) updateDetails(details gjson.Result) {
	for key, value := range details.ForEach {
		if field := r.field(key.Str); field != nil && field != &r.Input && field != &r.Output && value.Type == gjson.Number {
			*field = count(value)
		}
	}
}

// updateCompaction adds up the steps that Anthropic bills but leaves out of its totals.
func (r *reported) updateCompaction(iterations gjson.Result) {
	if !iterations.IsArray() {
		return
	}
	r.compaction = Usage{}
	for _, step := range iterations.ForEach {
		if step.Get("type").Str == "compaction" {
			var counts reported
			counts.updateStep(step)
			r.compaction.add(counts.Usage)
		}
	}
}

func (r *reported) updateStep(step gjson.Result) {
	r.updateDetails(step)
	r.updateDetails(step.Get("cache_creation"))
	r.Input, r.Output = count(step.Get("input_tokens")), count(step.Get("output_tokens"))
}

func (u *Usage) add(more Usage) {
	u.Input += more.Input
	u.Cached += more.Cached
	u.CacheWrite += more.CacheWrite
	u.CacheWriteHour += more.CacheWriteHour
	u.Output += more.Output
	u.Reasoning += more.Reasoning
}

// normal converts to the common arithmetic, in which no part is larger than its whole.
func (r *reported) normal(api API) Usage {
	u := r.Usage
	switch api {
	case Anthropic:
		u.add(r.compaction)
		u.Input += u.Cached + u.CacheWrite
	case Gemini:
		u.Input += r.toolInput
		u.Output += u.Reasoning
	}
	u.Input, u.Output = max(u.Input, u.Cached+u.CacheWrite), max(u.Output, u.Reasoning)
	u.CacheWriteHour = min(u.CacheWriteHour, u.CacheWrite)
	return u
}
