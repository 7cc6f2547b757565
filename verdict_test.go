package steady_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/limitertest"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

const graphURL = "http://api.test/graphql"

// byBody gives the verdict that an answer's body names.
var byBody steady.Classifier = func(_ *http.Response, body func() []byte) steady.Verdict {
	return map[string]steady.Verdict{
		"throttled": {Kind: steady.Throttled, Wait: 10 * time.Second},
		"stated":    {Kind: steady.Throttled},
		"call":      {Kind: steady.Throttled, Wait: 10 * time.Second, Reach: steady.ReachCall},
		"endpoint":  {Kind: steady.Throttled, Wait: 10 * time.Second, Reach: steady.ReachEndpoint},
		"all":       {Kind: steady.Throttled, Wait: 10 * time.Second, Reach: steady.ReachAll},
		"transient": {Kind: steady.Transient},
		"final":     {Kind: steady.Final},
	}[string(body())]
}

func TestAFleetSharesOnlyAPauseThatIsNotNarrow(t *testing.T) {
	for body, want := range map[string]bool{"call": false, "endpoint": false, "throttled": true, "all": true} {
		synctest.Test(t, func(t *testing.T) {
			store := limitertest.NewMemory()
			replica := func(answer kit.Step) http.RoundTripper {
				return steady.Chain(kit.Play(answer), limiter.New(limiter.Config{Rate: 100, Store: store}), byBody)
			}
			kit.Get(t.Context(), replica(kit.Answer(200, body)), "http://api.test/orders")
			if took := kit.Get(t.Context(), replica(healthy), "http://api.test/users").Took; took >= 10*time.Second != want {
				t.Errorf("after a throttle of %q, another replica's endpoint waited %v", body, took)
			}
		})
	}
}

func TestAVerdictIsNotInheritedWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, _ := byBody.Wrap(kit.Play(kit.Answer(200, "throttled"))).RoundTrip(kit.Request(t.Context(), "GET", graphURL, nil))
		_ = resp.Body.Close()
		if r := kit.Get(resp.Request.Context(), steady.New(steady.Config{Base: kit.Play(healthy)}), graphURL); r.Attempts != 1 {
			t.Errorf("a later call took %d attempts", r.Attempts)
		}
	})
}

func TestAVerdictCannotClearAWriteThatReportsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{
			Base:     kit.Play(kit.Answer(429, `{"updated":3000}`)),
			Classify: func(*http.Response, func() []byte) steady.Verdict { return steady.Verdict{Kind: steady.Throttled} },
		})
		if r := kit.Do(stack, kit.Request(t.Context(), "POST", graphURL, nil)); r.Outcome != (transport.Outcome{Attempts: 1, MayHaveRun: true}) {
			t.Errorf("got %+v", r)
		}
	})
}

func TestAClassifiersPanicClosesTheBody(t *testing.T) {
	body, server := io.Pipe()
	base := func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}
	defer func() {
		if _, err := server.Write([]byte("x")); recover() == nil || !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("writing to the body gave %v", err)
		}
	}()
	kit.Get(t.Context(), steady.Classifier(func(*http.Response, func() []byte) steady.Verdict { panic("bug") }).Wrap(kit.Play(base)), graphURL)
}

func ExampleClassifier() {
	stack := steady.New(steady.Config{
		Classify: func(resp *http.Response, body func() []byte) steady.Verdict {
			if resp.StatusCode == http.StatusBadRequest && bytes.Contains(body(), []byte("E_BUSY")) {
				return steady.Verdict{Kind: steady.Throttled, Wait: 5 * time.Second, Reach: steady.ReachEndpoint}
			}
			return steady.Verdict{} // steady's own reading
		},
	})
	_ = &http.Client{Transport: stack}
}
