package recipes

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"

	"github.com/steady/steady/lab/field/internal/program"
)

var prometheusAPI = subject{
	name: "Prometheus's API client", page: "prometheus", server: "Prometheus", recipe: "Prometheus",
	refuse: answer(http.StatusTooManyRequests, "too many outstanding requests"),
	start: func(t *testing.T) backend {
		server := program.StartPrometheus(t)
		return backend{proxyTo(t, server.URL, nil), server.Process}
	},
	client: func(t *testing.T, s site, v variant) call {
		cfg := api.Config{Address: s.url(), RoundTripper: s.plain()}
		if v.steady {
			Prometheus(&cfg, s.tls())
		}
		client, err := api.NewClient(cfg)
		must(t, err)
		return func(ctx context.Context, n int) error {
			value, _, _, err := v1.NewAPI(client).Query(ctx, fmt.Sprintf("2 * %d", n), time.Unix(1, 0))
			if err != nil {
				return err
			}
			return expect(value.String(), fmt.Sprintf("scalar: %d @[1]", 2*n))
		}
	},
}
