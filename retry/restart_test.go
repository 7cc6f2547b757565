package retry_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
)

func TestALoneCallOutlastsARestart(t *testing.T) {
	for name, c := range map[string]struct {
		cfg      retry.Config
		failure  kit.Step
		deadline time.Duration
		outlasts bool
	}{
		"refused":         {failure: kit.Unsent(errRefused), deadline: time.Minute, outlasts: true},
		"502":             {failure: kit.Answer(502, ""), deadline: time.Minute, outlasts: true},
		"503":             {failure: busy, deadline: time.Minute, outlasts: true},
		"500":             {failure: kit.Answer(500, ""), deadline: time.Minute},
		"a near deadline": {failure: busy, deadline: 1900 * time.Millisecond},
		"attempts set":    {cfg: retry.Config{MaxAttempts: 4}, failure: busy, deadline: time.Minute},
		"backoff set":     {cfg: retry.Config{Backoff: retry.FullJitter}, failure: busy, deadline: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				back := time.Now().Add(2 * time.Second)
				r := kit.Get(ctx, retry.New(c.cfg).Wrap(kit.Play(func(req *http.Request) (*http.Response, error) {
					if time.Now().Before(back) {
						return c.failure(req)
					}
					return ok(req)
				})), url)
				if r.Err != nil || r.Attempts != 4 || (r.Status == http.StatusOK) != c.outlasts {
					t.Errorf("%+v", r)
				}
			})
		})
	}
}
