package transport_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	neturl "net/url"
	"strings"
	"testing"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func TestRepeatableOf(t *testing.T) {
	ctx := t.Context()
	vouched := transport.WithRepeatable(ctx, transport.RepeatAnywhere)
	redirected := func(urls ...string) (req *http.Request) {
		for _, target := range urls {
			next := kit.Request(vouched, "POST", target, nil)
			if req != nil {
				next.Response = &http.Response{Request: req}
			}
			req = next
		}
		return req
	}
	for name, c := range map[string]struct {
		req  *http.Request
		want transport.Repeatable
	}{
		"GET":                     {kit.Request(ctx, "GET", url, nil), transport.RepeatAnywhere},
		"DELETE":                  {kit.Request(ctx, "DELETE", url, nil), transport.RepeatAtOrigin},
		"POST":                    {kit.Request(ctx, "POST", url, nil), transport.RepeatNever},
		"an unknown method":       {kit.Request(ctx, "LOCK", url, nil), transport.RepeatNever},
		"a key":                   {kit.Request(ctx, "POST", url, nil, "PayPal-Request-Id", "1"), transport.RepeatAtOrigin},
		"an empty key":            {kit.Request(ctx, "POST", url, nil, "Idempotency-Key", ""), transport.RepeatNever},
		"the user's word":         {redirected(url), transport.RepeatAnywhere},
		"which lowers nothing":    {kit.Request(transport.WithRepeatable(ctx, transport.RepeatNever), "PUT", url, nil), transport.RepeatAtOrigin},
		"redirected at home":      {redirected(url, url+"next"), transport.RepeatAnywhere},
		"redirected abroad":       {redirected(url, "http://other.test/"), transport.RepeatNever},
		"and on, still abroad":    {redirected(url, "http://other.test/", "http://other.test/next"), transport.RepeatNever},
		"redirected to plaintext": {redirected("https://provider.test/", url), transport.RepeatNever},
	} {
		if got := transport.RepeatableOf(c.req); got != c.want {
			t.Errorf("%s: level %d, want %d", name, got, c.want)
		}
	}
}

func TestOutcomeWithNoRecord(t *testing.T) {
	for status, want := range map[int]bool{200: true, 302: true, 400: false, 429: false, 500: true, 501: false, 503: true, 529: false} {
		if got := transport.OutcomeOf(&http.Response{StatusCode: status}, nil); got != (transport.Outcome{Attempts: 1, MayHaveRun: want}) {
			t.Errorf("%d: %+v", status, got)
		}
	}
	if got := transport.OutcomeOf(nil, io.EOF); !got.MayHaveRun {
		t.Errorf("an unknown error: %+v, want doubt", got)
	}
	if got := transport.OutcomeOf(nil, fmt.Errorf("sdk: %w", &transport.Refusal{Err: io.EOF})); got != (transport.Outcome{}) {
		t.Errorf("a refusal: %+v, want nothing sent", got)
	}
}

func TestARecordedOutcomeBelongsToItsCall(t *testing.T) {
	want := transport.Outcome{Attempts: 3, MayHaveRun: true}
	resp, _ := want.Record(kit.Answer(429, "")(kit.Request(t.Context(), "POST", url, nil)))
	if got := transport.OutcomeOf(resp, nil); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	later, _ := kit.Answer(429, "")(kit.Request(resp.Request.Context(), "POST", url, nil))
	if got := transport.OutcomeOf(later, nil); got == want {
		t.Error("a later call inherited the record with the context")
	}

	cut := &transport.TimeoutError{Limit: "attempt"}
	_, err := want.Record(nil, cut)
	if wrapped := (&neturl.Error{Err: err}); transport.OutcomeOf(nil, wrapped) != want || !wrapped.Timeout() || !errors.Is(wrapped, cut) {
		t.Errorf("the record hides the error or is lost behind url.Error: %v", wrapped)
	}
}

func TestByCredential(t *testing.T) {
	key := func(target string, header ...string) string {
		return transport.ByCredential(kit.Request(t.Context(), "GET", target, nil, header...))
	}
	seen := map[string]bool{}
	for _, k := range []string{
		key(url), key(url, "Authorization", "SECRET"), key(url, "Authorization", "SECRET2"), key(url, "X-Api-Key", "SECRET"),
		key(url + "?a=1&key=SECRET"), key("http://user:SECRET@provider.test/"), key("http://other.test/", "Authorization", "SECRET"),
	} {
		if seen[k] || strings.Contains(k, "SECRET") {
			t.Errorf("the key %q is shared or holds the secret", k)
		}
		seen[k] = true
	}
	if a, b := key(url+"a?page=1", "Authorization", "SECRET"), key("http://PROVIDER.test/b", "Authorization", "SECRET"); a != b {
		t.Errorf("one credential has the keys %q and %q", a, b)
	}
}

func TestByCredentialKnowsASignerWhateverTheSignature(t *testing.T) {
	for _, format := range []string{
		"AWS4-HMAC-SHA256 Credential=%s/20261226/us-east-1/bedrock/aws4_request, SignedHeaders=host, Signature=%x",
		`OAuth oauth_consumer_key="app",oauth_token="%s", oauth_nonce="%[2]x", oauth_signature="%[2]x"`,
		"OAuth %[1]s",
	} {
		key := func(signer string, nonce int) string {
			return transport.ByCredential(kit.Request(t.Context(), "GET", url, nil, "Authorization", fmt.Sprintf(format, signer, nonce)))
		}
		if first := key("alice", 1); first != key("alice", 2) || first == key("bob", 1) {
			t.Errorf("%q is not keyed by its signer", format)
		}
	}
}

func TestEmitFillsInTheCall(t *testing.T) {
	events := new(kit.Events)
	ctx := transport.WithScope(transport.WithScope(transport.WithTenant(t.Context(), "shop"), "eu"), "model")
	unobserved := kit.Request(ctx, "GET", "http://user:SECRET@provider.test/SECRET?key=SECRET", nil)
	transport.Emit(unobserved.WithContext(transport.WithObservers(ctx, events)), transport.Event{Kind: transport.EventRetry})
	want := transport.Event{Kind: transport.EventRetry, Method: "GET", Host: "provider.test", Scope: "eu/model", Tenant: "shop"}
	if got := events.Of(transport.EventRetry); len(got) != 1 || got[0] != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if allocs := testing.AllocsPerRun(100, func() { transport.Emit(unobserved, want) }); allocs != 0 {
		t.Errorf("%v allocations with no observer", allocs)
	}
}

func TestARefusalSaysWhoWhyAndWhen(t *testing.T) {
	r := &transport.Refusal{Layer: "limiter", Key: "a\nb", RetryAfter: 1500 * time.Millisecond, Err: errors.New("the queue is full")}
	if want := `steady: limiter refused the call for "a\nb": the queue is full; try again in 1.5s`; r.Error() != want {
		t.Errorf("got %s, want %s", r, want)
	}
}
