package retry_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const graphQLURL = "http://api.test/graphql"

// bodyKinds give a request its text in each way that the retry layer can send again.
var bodyKinds = map[string]func(req *http.Request, text string){
	"in memory": func(*http.Request, string) {},
	"a stream": func(req *http.Request, text string) {
		req.Body, req.GetBody, req.ContentLength = io.NopCloser(io.MultiReader(strings.NewReader(text))), nil, 0
	},
	"seekable": func(req *http.Request, _ string) { req.GetBody = nil },
	"one shared reader": func(req *http.Request, text string) {
		shared := strings.NewReader(text)
		req.Body = io.NopCloser(shared)
		req.GetBody = func() (io.ReadCloser, error) {
			shared.Reset(text)
			return io.NopCloser(shared), nil
		}
	},
}

func TestAGraphQLQueryIsRetriedAndAMutationIsNot(t *testing.T) {
	for kind, setBody := range bodyKinds {
		for text, want := range map[string]int{
			`{"query": "{ me }"}`:                                   3,
			`{"query": "mutation { pay }"}`:                         1,
			`{"query": "{ me }` + strings.Repeat(" ", 1<<20) + `"}`: 1, // too long to look at
		} {
			synctest.Test(t, func(t *testing.T) {
				base := kit.Play(kit.Answer(502, ""), kit.Lost(io.EOF), kit.Answer(200, ""))
				req := kit.Request(t.Context(), http.MethodPost, graphQLURL, strings.NewReader(text))
				setBody(req, text)
				kit.Do(retry.New(retry.Config{}).Wrap(base), req)
				if base.Sent() != want {
					t.Errorf("%s, %.30s: sent %d times, want %d", kind, text, base.Sent(), want)
				}
				for _, arrival := range base.Arrivals() {
					if arrival.Body != text {
						t.Errorf("%s, %.30s: an attempt sent %.30q", kind, text, arrival.Body)
					}
				}
			})
		}
	}
}

func TestAFailureDoesNotWaitForTheRestOfAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unwritten, _ := io.Pipe()
		req := kit.Request(t.Context(), http.MethodPost, graphQLURL, unwritten)
		req.ContentLength = 100
		early := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusBadGateway, Body: http.NoBody, Request: req}, req.Body.Close()
		})
		kit.Do(retry.New(retry.Config{}).Wrap(early), req).Want(t, 502, "")
	})
}

func TestQueryAndPropfindAreRetried(t *testing.T) {
	for _, method := range []string{"QUERY", "PROPFIND"} {
		synctest.Test(t, func(t *testing.T) {
			base := kit.Play(kit.Answer(502, ""), kit.Answer(200, "found"))
			req := kit.Request(t.Context(), method, "http://api.test/files", strings.NewReader("name"))
			kit.Do(retry.New(retry.Config{}).Wrap(base), req).Want(t, 200, "found")
		})
	}
}

func TestOnlyThrottlingHandsBackEveryOtherFailure(t *testing.T) {
	for name, c := range map[string]struct {
		first kit.Step
		sent  int
	}{
		"429":            {kit.Answer(429, ""), 2},
		"AWS's throttle": {kit.Answer(400, `{"__type": "ThrottlingException"}`, "Content-Type", "application/x-amz-json-1.0"), 2},
		"a final 429":    {kit.Answer(429, "", "X-Should-Retry", "false"), 1},
		"503":            {kit.Answer(503, "", "Retry-After", "1"), 1},
		"lost":           {kit.Lost(io.EOF), 1},
		"no connection":  {kit.Unsent(io.EOF), 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			base := kit.Play(c.first, kit.Answer(200, ""))
			kit.Get(t.Context(), retry.New(retry.Config{CheckRetry: retry.OnlyThrottling}).Wrap(base), "http://api.test/")
			if base.Sent() != c.sent {
				t.Errorf("%s: sent %d times, want %d", name, base.Sent(), c.sent)
			}
		})
	}
}
