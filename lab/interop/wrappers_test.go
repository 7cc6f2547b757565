package interop

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func TestOAuth2AndOtelOnEitherSide(t *testing.T) {
	for side, wantSpans := range map[string]int{"outside": 1, "inside": 2} {
		t.Run(side, func(t *testing.T) {
			spans := tracetest.NewSpanRecorder()
			wrap := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
				signed := &oauth2.Transport{Base: next, Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "token"})}
				return otelhttp.NewTransport(signed,
					otelhttp.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))),
					otelhttp.WithPropagators(propagation.TraceContext{}))
			})
			rt := steady.Chain(fullStack(nil), wrap)
			if side == "inside" {
				rt = fullStack(steady.Chain(nil, wrap))
			}
			var marked atomic.Int32
			start := func(upstream *flaky) *httptest.Server {
				return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("Authorization") == "Bearer token" && r.Header.Get("Traceparent") != "" {
						marked.Add(1)
					}
					upstream.ServeHTTP(w, r)
				}))
			}

			r := kit.Do(rt, order(t, start(&flaky{first: overloaded}).URL))
			if r.Want(t, 200, "order"); r.Attempts != 2 || marked.Load() != 2 || len(spans.Ended()) != wantSpans {
				t.Errorf("%d attempts, %d with both headers, %d spans; want 2, 2 and %d", r.Attempts, marked.Load(), len(spans.Ended()), wantSpans)
			}

			upstream := &flaky{first: loseReply}
			server := start(upstream)
			if r := kit.Do(rt, order(t, server.URL)); !r.MayHaveRun || upstream.requests.Load() != 1 {
				t.Errorf("a lost reply: %+v after %d requests", r, upstream.requests.Load())
			}
			server.Close()
			if r := kit.Do(rt, order(t, server.URL)); r.MayHaveRun || r.Attempts != 4 {
				t.Errorf("a refused dial: %+v, want four attempts and proof", r)
			}
		})
	}
}
