package sdks

import (
	"net/http"

	goopenai "github.com/sashabaranov/go-openai"
)

// NewGoOpenAI returns a client for baseURL, such as "https://api.openai.com/v1". This SDK never retries.
func NewGoOpenAI(stack http.RoundTripper, baseURL, key string) *goopenai.Client {
	config := goopenai.DefaultConfig(key)
	config.BaseURL = baseURL
	config.HTTPClient = &http.Client{Transport: stack}
	return goopenai.NewClientWithConfig(config)
}
