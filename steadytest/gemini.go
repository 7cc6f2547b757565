package steadytest

func (p *Provider) generateContent(x *exchange) {
	p.generate(x, generationOf(x), format{unary: func(g generation) object { return candidate(g, g.text(), 0) }})
}

func (p *Provider) streamGenerateContent(x *exchange) {
	p.generate(x, generationOf(x), format{events: candidateEvents, overload: event{data: x.overload()}, streamed: true})
}

// candidate is an answer, or a chunk of one that has some words still to come.
func candidate(g generation, text string, toCome int) object {
	c := object{"index": 0, "content": object{"role": "model", "parts": []object{{"text": text}}}}
	if toCome == 0 {
		c["finishReason"] = "STOP"
	}
	output := g.Output - toCome
	return object{
		"candidates": []object{c}, "modelVersion": g.model, "responseId": "1",
		"usageMetadata": object{
			"promptTokenCount": g.Input, "cachedContentTokenCount": g.Cached, "totalTokenCount": g.Input + output,
			// Gemini counts thoughts beside the output, not within it.
			"candidatesTokenCount": output - g.Reasoning, "thoughtsTokenCount": g.Reasoning,
		},
	}
}

func candidateEvents(g generation) (events []event) {
	for i, word := range g.words {
		events = append(events, event{data: encode(candidate(g, word, len(g.words)-1-i))})
	}
	return events
}
