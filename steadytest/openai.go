package steadytest

import "github.com/tidwall/gjson"

func (p *Provider) chat(x *exchange) {
	streamed, withUsage := x.asks("stream"), x.asks("stream_options.include_usage")
	p.generate(x, generationOf(x), format{
		unary:    chatCompletion,
		events:   func(g generation) []event { return chatEvents(g, withUsage) },
		overload: event{data: x.overload()},
		streamed: streamed,
		silent:   streamed && !withUsage,
	})
}

func chatObject(g generation, kind string, choices ...object) object {
	return object{"id": "chatcmpl-1", "object": kind, "created": 1, "model": g.model, "choices": append([]object{}, choices...)}
}

func chatUsage(g generation) object {
	return object{
		"prompt_tokens": g.Input, "completion_tokens": g.Output, "total_tokens": g.Input + g.Output,
		"prompt_tokens_details":     object{"cached_tokens": g.Cached},
		"completion_tokens_details": object{"reasoning_tokens": g.Reasoning},
	}
}

func chatCompletion(g generation) object {
	body := chatObject(g, "chat.completion",
		object{"index": 0, "finish_reason": "stop", "message": object{"role": "assistant", "content": g.text()}})
	body["usage"] = chatUsage(g)
	return body
}

func chatEvents(g generation, withUsage bool) (events []event) {
	add := func(usage object, choices ...object) {
		chunk := chatObject(g, "chat.completion.chunk", choices...)
		if withUsage {
			chunk["usage"] = usage
		}
		events = append(events, event{data: encode(chunk)})
	}
	add(nil, object{"index": 0, "finish_reason": nil, "delta": object{"role": "assistant", "content": ""}})
	for _, word := range g.words {
		add(nil, object{"index": 0, "finish_reason": nil, "delta": object{"content": word}})
	}
	add(nil, object{"index": 0, "finish_reason": "stop", "delta": object{}})
	if withUsage {
		add(chatUsage(g))
	}
	return append(events, event{data: []byte("[DONE]")})
}

func (p *Provider) responses(x *exchange) {
	p.generate(x, generationOf(x), format{
		unary:    response,
		events:   responseEvents,
		overload: event{"error", x.overload()},
		streamed: x.asks("stream"),
	})
}

func response(g generation) object {
	return object{
		"id": "resp_1", "object": "response", "created_at": 1, "status": "completed", "model": g.model,
		"output": []object{{
			"id": "msg_1", "type": "message", "role": "assistant", "status": "completed",
			"content": []object{{"type": "output_text", "text": g.text(), "annotations": []object{}}},
		}},
		"usage": object{
			"input_tokens": g.Input, "output_tokens": g.Output, "total_tokens": g.Input + g.Output,
			"input_tokens_details":  object{"cached_tokens": g.Cached},
			"output_tokens_details": object{"reasoning_tokens": g.Reasoning},
		},
	}
}

func responseEvents(g generation) (events []event) {
	add := func(name string, data object) {
		data["sequence_number"] = len(events)
		events = append(events, typed(name, data))
	}
	begun := response(g)
	begun["status"], begun["output"], begun["usage"] = "in_progress", []object{}, nil
	add("response.created", object{"response": begun})
	for _, word := range g.words {
		add("response.output_text.delta", object{"item_id": "msg_1", "output_index": 0, "content_index": 0, "delta": word})
	}
	add("response.completed", object{"response": response(g)})
	return events
}

// embeddings answers each input with a vector whose first number is that input's length, so that a
// client can tell whose answer it holds.
func (p *Provider) embeddings(x *exchange) {
	g := generation{model: x.model, Usage: Usage{Requests: 1, Input: generationOf(x).Input}}
	p.generate(x, g, format{unary: func(g generation) object {
		data := []object{}
		for i, input := range gjson.GetBytes(x.body, "input").Array() {
			data = append(data, object{"object": "embedding", "index": i, "embedding": []float64{float64(len(input.String())), 0.5, -0.5}})
		}
		return object{"object": "list", "model": g.model, "data": data, "usage": object{"prompt_tokens": g.Input, "total_tokens": g.Input}}
	}})
}
