package breaker

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/transport"
)

func TestEndedClaimIsZero(t *testing.T) {
	b := New(Config{})
	var latest *claim
	b.layer.Claim = func(call *admit.Call) (admit.Claim, error) {
		c, err := b.claim(call)
		latest, _ = c.(*claim)
		return c, err
	}
	for _, status := range []int{200, 429, 500, 200} {
		resp, err := b.Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: status, Body: http.NoBody, Request: req}, nil
		})).RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://provider.test", nil))
		if err != nil {
			t.Fatal(err)
		}
		if _ = resp.Body.Close(); *latest != (claim{}) {
			t.Errorf("after a %d, the next attempt would inherit %+v", status, *latest)
		}
	}
}
