package sdks

import (
	"net/http"

	"github.com/google/go-github/v93/github"

	"github.com/steady/steady"
)

// NewGitHub returns a client for baseURL, such as "https://api.github.com/". A nil base means the default.
func NewGitHub(base http.RoundTripper, baseURL, token string) (*github.Client, error) {
	return github.NewClient(
		github.WithURLs(&baseURL, nil),
		github.WithAuthToken(token),
		github.WithHTTPClient(&http.Client{Transport: steady.New(steady.Config{Base: base})}),
		github.WithDisableRateLimitCheck(), // or the SDK fails the calls that steady would queue
	)
}
