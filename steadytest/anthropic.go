package steadytest

func (p *Provider) messages(x *exchange) {
	p.generate(x, generationOf(x), format{
		unary:    message,
		events:   messageEvents,
		overload: event{"error", x.overload()},
		streamed: x.asks("stream"),
	})
}

func message(g generation) object {
	return object{
		"id": "msg_1", "type": "message", "role": "assistant", "model": g.model, "stop_reason": "end_turn", "stop_sequence": nil,
		"content": []object{{"type": "text", "text": g.text()}},
		"usage": object{
			// Anthropic counts cache reads beside the input, not within it.
			"input_tokens": g.Input - g.Cached, "cache_read_input_tokens": g.Cached, "cache_creation_input_tokens": 0,
			"output_tokens": g.Output, "output_tokens_details": object{"thinking_tokens": g.Reasoning},
		},
	}
}

func messageEvents(g generation) []event {
	opening := g
	opening.Output, opening.Reasoning = 1, 0 // the counts are cumulative: the last replaces these
	begun := message(opening)
	begun["content"], begun["stop_reason"] = []object{}, nil
	events := []event{
		typed("message_start", object{"message": begun}),
		typed("content_block_start", object{"index": 0, "content_block": object{"type": "text", "text": ""}}),
		typed("ping", object{}),
	}
	for _, word := range g.words {
		events = append(events, typed("content_block_delta", object{"index": 0, "delta": object{"type": "text_delta", "text": word}}))
	}
	return append(events,
		typed("content_block_stop", object{"index": 0}),
		typed("message_delta", object{
			"delta": object{"stop_reason": "end_turn", "stop_sequence": nil},
			"usage": object{"output_tokens": g.Output, "output_tokens_details": object{"thinking_tokens": g.Reasoning}},
		}),
		typed("message_stop", object{}))
}
