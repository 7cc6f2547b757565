package sdks

import (
	"net/http"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

// NewOpenAI returns a client for baseURL, such as "https://api.openai.com/v1".
func NewOpenAI(stack http.RoundTripper, baseURL, key string) openai.Client {
	return openai.NewClient(
		option.WithBaseURL(baseURL),
		option.WithAPIKey(key),
		option.WithHTTPClient(&http.Client{Transport: stack}),
		option.WithMaxRetries(0),
	)
}
