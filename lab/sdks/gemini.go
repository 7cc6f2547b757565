package sdks

import (
	"context"
	"net/http"

	"google.golang.org/genai"
)

// NewGemini returns a client for baseURL, such as "https://generativelanguage.googleapis.com".
func NewGemini(ctx context.Context, stack http.RoundTripper, baseURL, key string) (*genai.Client, error) {
	return genai.NewClient(ctx, &genai.ClientConfig{
		Backend:     genai.BackendGeminiAPI,
		APIKey:      key,
		HTTPClient:  &http.Client{Transport: stack},
		HTTPOptions: genai.HTTPOptions{BaseURL: baseURL, RetryOptions: nil}, // nil: no retries
	})
}
