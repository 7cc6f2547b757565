package steady_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func TestARedirectedWriteMayHaveRunWithoutRetries(t *testing.T) {
	for name, limit := range map[string]*limiter.Config{
		"its receipt is throttled": nil,
		"its receipt is refused":   {Rate: 1, MaxWait: transport.NoWait},
	} {
		server := kit.Play(kit.Answer(303, "", "Location", "/receipt"), kit.Answer(429, ""))
		client := &http.Client{Transport: steady.New(steady.Config{Base: server, Retry: retry.Config{Disabled: true}, Limiter: limit})}
		resp, err := client.Post(chatURL, "", strings.NewReader(chatBody))
		if !transport.OutcomeOf(resp, err).MayHaveRun {
			t.Errorf("%s: no doubt after response %v, error %v", name, resp, err)
		}
	}
}

func TestAWriteIsNotRepeatedForWhatItsBaseWasRedirectedTo(t *testing.T) {
	for _, status := range []int{429, 503} {
		var orders atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				orders.Add(1)
				http.Redirect(w, r, "/receipt", http.StatusSeeOther)
				return
			}
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(status)
		}))
		following := transport.RoundTripperFunc(server.Client().Do) // as go-retryablehttp's RoundTripper does
		r := kit.Do(retry.New(retry.Config{MaxBackoff: 1}).Wrap(following), kit.Request(t.Context(), "POST", server.URL, strings.NewReader("order")))
		if orders.Load() != 1 || !r.MayHaveRun {
			t.Errorf("%d: %d orders, %+v; want one, in doubt", status, orders.Load(), r)
		}
		server.Close()
	}
}

func TestARedirectFromABaseThatNamesNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(kit.Answer(429, ""), kit.Answer(307, "", "Location", "/next"), healthy)
		double := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := server.RoundTrip(req)
			resp.Request = nil // as most test doubles leave it
			return resp, err
		})
		client := &http.Client{Transport: steady.New(steady.Config{Base: double, Idem: &idem.Config{}})}
		ctx := transport.WithRepeatable(t.Context(), transport.RepeatAnywhere)
		kit.Do(transport.RoundTripperFunc(client.Do), kit.Request(ctx, "POST", chatURL, strings.NewReader(chatBody))).Want(t, 200, "answer")
	})
}

func TestAUsersLayerCannotHideARedirectedWrite(t *testing.T) {
	noReads := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return nil, &transport.Refusal{Layer: "maintenance", Err: errBoom}
			}
			return next.RoundTrip(req)
		})
	})
	server := kit.Play(kit.Answer(303, "", "Location", "/receipt"))
	client := &http.Client{Transport: steady.New(steady.Config{Base: server, PerCall: []transport.Middleware{noReads}})}
	if resp, err := client.Post(chatURL, "", strings.NewReader(chatBody)); err == nil || !transport.OutcomeOf(resp, err).MayHaveRun {
		t.Errorf("no doubt after response %v, error %v", resp, err)
	}
}

func TestDoubtOutlastsARedirectOfTheWrite(t *testing.T) {
	moved, declined := kit.Answer(307, "", "Location", "/next"), kit.Answer(400, "")
	for name, c := range map[string]struct {
		keys   *idem.Config
		server http.RoundTripper
		doubt  bool
	}{
		"a keyed write that failed":    {&idem.Config{}, kit.Play(kit.Answer(500, ""), moved, declined), true},
		"a keyed write's first try":    {&idem.Config{}, kit.Play(moved, declined), false},
		"a write that was turned away": {nil, kit.Play(kit.Answer(425, ""), moved, kit.Answer(425, ""), declined), false},
	} {
		client := &http.Client{Transport: steady.New(steady.Config{Base: c.server, Idem: c.keys, Retry: retry.Config{MaxBackoff: 1}})}
		resp, err := client.Post(chatURL, "", strings.NewReader(chatBody))
		if got := transport.OutcomeOf(resp, err); err != nil || resp.StatusCode != http.StatusBadRequest || got.MayHaveRun != c.doubt {
			t.Errorf("%s: response %v, error %v, %+v", name, resp, err, got)
		}
	}
}
