package llmwire

import (
	"strings"

	"github.com/tidwall/gjson"
)

const (
	bytesPerToken = 4
	// mediaTokens stands for an image, a sound or a file, whose price has little to do with its bytes.
	mediaTokens = 1000
	// maxDepth bounds the walk, each level of which reads its text again.
	maxDepth = 12
)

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
	case "messages", "input", "contents", "system", "systemInstruction", "instructions", "prompt", "cache_control":
		s.add(name, value, 0)
	case "tools", "functions", "response_format", "text": // a schema is read with its keys
		s.textBytes += int64(len(value.Raw))
		s.cacheable = s.cacheable || strings.Contains(value.Raw, `"cache_control"`)
	}
}

func (s *promptSize) add(key string, value gjson.Result, depth int) {
	switch {
	case value.Type == gjson.Null, key == "role", key == "type":
	case key == "cache_control":
		s.cacheable = true
	case isMedia(key, value):
		s.otherTokens += mediaTokens
	case value.Type == gjson.String:
		s.textBytes += int64(len(value.Str))
	case value.Type == gjson.Number:
		s.otherTokens++ // the input of an embedding may be a list of tokens
	case depth == maxDepth:
		s.textBytes += int64(len(value.Raw))
	case value.Type == gjson.JSON:
		for key, inner := range value.ForEach {
			s.add(key.Str, inner, depth+1)
		}
	}
}

func isMedia(key string, value gjson.Result) bool {
	switch key {
	case "image_url", "input_audio", "file", "file_data", "file_id", "file_url", "inlineData", "inline_data", "fileData":
		return true
	case "source":
		kind := value.Get("type").Str
		return kind == "base64" || kind == "url" || kind == "file"
	}
	return false
}
