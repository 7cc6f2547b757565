package llmwire

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	bytesPerToken = 4
	// mediaTokens stands for an image, a sound or a file, whose price has little to do with its bytes.
	mediaTokens = 1000
	// usualOutput stands for the length of an answer that has not been seen.
	usualOutput = 1024
	// maxDepth bounds the walk, each level of which reads its text again.
	maxDepth = 12
)

// LikelyOutput is a guess at what the call will generate. A request's cap is often far above its answer.
func (c *Call) LikelyOutput() int64 {
	if c.API == Embeddings {
		return 0
	}
	return min(cmp.Or(c.MaxOutput, usualOutput), usualOutput)
}

// promptSize adds up what a model will be given to read.
type promptSize struct {
	textBytes, otherTokens int64
	cacheable              bool
}

func (s *promptSize) tokens() int64 {
	return min((s.textBytes+bytesPerToken-1)/bytesPerToken+s.otherTokens, MaxCount)
}

// addField counts one top-level field of a request. Settings count for nothing.
func (s *promptSize) addField(name string, value gjson.Result) {
	switch name {
	case "messages", "input", "contents", "system", "systemInstruction", "system_instruction", "instructions", "prompt", "cache_control",
		"suffix", "inputText", "images":
		s.add("", name, value, 0)
	case "tools", "functions", "toolConfig", "response_format", "text": // a schema is read with its keys
		s.textBytes += int64(len(value.Raw))
		s.cacheable = s.cacheable || strings.Contains(value.Raw, `"cache_control"`)
	}
}

// add counts a member of an object whose type is within.
func (s *promptSize) add(within, key string, value gjson.Result, depth int) {
	switch {
	case value.Type == gjson.Null, key == "role", key == "type", isEncrypted(within, key):
	case key == "cache_control", key == "cachePoint":
		s.cacheable = true
	case key == "images": // Ollama's, each a bare string
		s.otherTokens += mediaTokens * value.Get("#").Int()
	case isMedia(within, key, value):
		s.otherTokens += mediaTokens
	case value.Type == gjson.String:
		s.textBytes += int64(len(value.Str))
	case value.Type == gjson.Number:
		s.otherTokens++ // the input of an embedding may be a list of tokens
	case depth == maxDepth, depth > 0 && (key == "input" || key == "args" || key == "response"): // a tool's keys mean nothing here
		s.textBytes += int64(len(value.Raw))
	case value.Type == gjson.JSON:
		kind := ""
		if value.IsObject() {
			kind = value.Get("type").Str
		}
		for key, inner := range value.ForEach {
			s.add(kind, key.Str, inner, depth+1)
		}
	}
}

// isEncrypted reports whether a field is the provider's own encrypted state, sent back to it. Its length
// says little of its tokens, and an estimate that is too high would refuse a call that fits.
func isEncrypted(within, key string) bool {
	switch key {
	case "signature", "thoughtSignature", "thought_signature", "redactedContent":
		return true
	case "data":
		return within == "redacted_thinking"
	}
	return strings.HasPrefix(key, "encrypted_")
}

func isMedia(within, key string, value gjson.Result) bool {
	switch key {
	case "result":
		return within == "image_generation_call"
	case "image_url", "input_audio", "file", "file_data", "file_id", "file_url", "inlineData", "inline_data", "fileData":
		return true
	case "source":
		kind := value.Get("type").Str
		return kind == "base64" || kind == "url" || kind == "file" || value.Get("bytes").Exists() || value.Get("s3Location").Exists()
	}
	return false
}
