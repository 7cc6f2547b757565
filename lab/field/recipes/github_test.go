package recipes

import (
	"context"
	"net/http"
	"testing"

	"github.com/google/go-github/v93/github"

	"github.com/steady/steady/lab/sdks"
)

var goGitHub = subject{
	name: "go-github", page: "github", server: "Model", recipe: "NewGitHub",
	refuse: answer(http.StatusForbidden, `{"message": "You have exceeded a secondary rate limit.",
		"documentation_url": "https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits"}`, "Retry-After", "1"),
	start: model(answer(http.StatusOK, `{"name": "shop"}`)),
	client: func(t *testing.T, s site, v variant) call {
		url := s.url() + "/"
		client, err := github.NewClient(github.WithURLs(&url, nil), github.WithAuthToken(dummyKey), github.WithHTTPClient(s.plainClient()))
		if v.steady {
			client, err = sdks.NewGitHub(s.plain(), url, dummyKey)
		}
		must(t, err)
		return func(ctx context.Context, _ int) error {
			repository, _, err := client.Repositories.Get(ctx, "acme", "shop")
			if err != nil {
				return err
			}
			return expect(repository.GetName(), "shop")
		}
	},
}
