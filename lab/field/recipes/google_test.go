package recipes

import (
	"context"
	"net/http"
	"testing"

	"golang.org/x/oauth2"
	"google.golang.org/api/option"
	"google.golang.org/api/tasks/v1"
	htransport "google.golang.org/api/transport/http"
)

func googleClient(t *testing.T, s site, v variant) *tasks.Service {
	auth := option.WithTokenSource(oauth2.StaticTokenSource(&oauth2.Token{AccessToken: dummyKey}))
	signed, err := htransport.NewTransport(t.Context(), s.plain(), auth)
	must(t, err)
	client := option.WithHTTPClient(&http.Client{Transport: signed})
	if v.steady {
		client, err = Google(t.Context(), s.tls(), auth)
		must(t, err)
	}
	service, err := tasks.NewService(t.Context(), client, option.WithEndpoint(s.url()))
	must(t, err)
	return service
}

var googleAPI = subject{
	name: "google.golang.org/api", page: "google-api", server: "Model", recipe: "Google",
	refuse: answer(http.StatusForbidden, `{"error": {"code": 403, "errors": [{"domain": "usageLimits", "reason": "userRateLimitExceeded"}]}}`),
	start: model(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer(http.StatusOK, `{"title": "`+r.Header.Get("Authorization")+`"}`)(w, r)
	})),
	client: func(t *testing.T, s site, v variant) call {
		service := googleClient(t, s, v)
		return func(ctx context.Context, _ int) error {
			task, err := service.Tasks.Get("list", "task").Context(ctx).Do()
			if err != nil {
				return err
			}
			return expect(task.Title, "Bearer "+dummyKey)
		}
	},
}
