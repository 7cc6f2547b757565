package retry_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/steady/steady/internal/layer"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
)

func TestThe503sBeforeALimitIsKnownDoNotCountAsAttempts(t *testing.T) {
	paced := func(req *http.Request) (*http.Response, error) {
		resp, err := kit.Answer(503, "")(req)
		layer.MarkPaced(req, resp, 0)
		return resp, err
	}
	for earlier, want := range map[int]int{503: 200, 500: 503} {
		synctest.Test(t, func(t *testing.T) {
			fault := kit.Answer(earlier, "")
			rt := retry.New(retry.Config{}).Wrap(kit.Play(fault, fault, fault, paced, kit.Answer(200, "")))
			if r := kit.Do(rt, kit.Request(t.Context(), http.MethodGet, "http://api.test/", nil)); r.Status != want {
				t.Errorf("after three %ds: got %+v, want %d", earlier, r, want)
			}
		})
	}
}
