package sdks

import (
	"net/http"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

// NewAnthropic returns a client for baseURL, such as "https://api.anthropic.com".
func NewAnthropic(stack http.RoundTripper, baseURL, key string) anthropic.Client {
	return anthropic.NewClient(
		option.WithBaseURL(baseURL),
		option.WithAPIKey(key),
		option.WithHTTPClient(&http.Client{Transport: stack}),
		option.WithMaxRetries(0),
	)
}
