package idem_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// through returns what the keys layer sends for req, and its body.
func through(t *testing.T, cfg idem.Config, req *http.Request) (sent *http.Request, body string) {
	t.Helper()
	before := req.Header.Clone()
	r := do(idem.New(cfg).Wrap(transport.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		sent = r
		return respond(http.StatusOK, r.Body), nil
	})), req)
	if r.err != nil {
		t.Fatal(r.err)
	}
	if !maps.EqualFunc(before, req.Header, slices.Equal) {
		t.Errorf("the caller's header became %v", req.Header)
	}
	return sent, r.body
}

func keyOf(t *testing.T, cfg idem.Config, req *http.Request) string {
	t.Helper()
	sent, _ := through(t, cfg, req)
	return sent.Header.Get("Idempotency-Key")
}

var byContent = idem.Config{FromContent: true}

// A release that derived other keys would charge again for orders that an older one had sent.
func TestPrecedenceAndDerivedKeysNeverChange(t *testing.T) {
	const fromOperation, fromContent = "20772c61-e16c-806a-8ae5-2fc24436207a", "04edd6b1-80bc-80dc-b338-31ac2670a22a"
	own := []string{"Idempotency-Key", "mine", "Authorization", "Bearer k"}
	for _, c := range []struct {
		cfg      idem.Config
		id, want string
	}{
		{byContent, "order-1", fromOperation},
		{idem.Config{}, "order-1", fromOperation},
		{byContent, "", fromContent},
		{idem.Config{}, "", "mine"},
		{idem.Config{Quoted: true}, "", "mine"},
		{idem.Config{Quoted: true}, "order-1", `"` + fromOperation + `"`},
	} {
		if got := keyOf(t, c.cfg, order(t.Context(), c.id, own...)); got != c.want {
			t.Errorf("%+v with id %q gave %s, want %s", c.cfg, c.id, got, c.want)
		}
	}
}

func TestRandomKeysAreFresh(t *testing.T) {
	a := keyOf(t, idem.Config{}, order(t.Context(), ""))
	b := keyOf(t, idem.Config{}, order(t.Context(), "", "Idempotency-Key", " "))
	if uuid.Validate(a) != nil || uuid.Validate(b) != nil || a == b {
		t.Errorf("keys = %q and %q, want two UUIDs", a, b)
	}
}

func TestWhichMethodsGetKeys(t *testing.T) {
	for method, want := range map[string]struct{ plain, withID bool }{
		"POST": {true, true}, "PATCH": {true, true}, "PUT": {false, true}, "DELETE": {false, true},
		"GET": {}, "HEAD": {}, "OPTIONS": {}, "CONNECT": {},
	} {
		plain := keyOf(t, byContent, request(t.Context(), method, ordersURL, "x")) != ""
		withID := keyOf(t, byContent, request(idem.WithOperation(t.Context(), "1"), method, ordersURL, "x")) != ""
		if plain != want.plain || withID != want.withID {
			t.Errorf("%s: keyed %v, and %v with an id; want %+v", method, plain, withID, want)
		}
	}
}

func TestWhatAKeyCovers(t *testing.T) {
	const body = `{"a":1,"b":2}`
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header[name] = []string{value} }
	}
	withBody := func(body string) func(*http.Request) {
		return func(r *http.Request) { *r = *request(r.Context(), r.Method, ordersURL, body) }
	}
	for name, c := range map[string]struct {
		change             func(*http.Request)
		operation, content bool
	}{
		"method":         {func(r *http.Request) { r.Method = http.MethodPatch }, true, true},
		"host":           {func(r *http.Request) { r.URL.Host = "other.example.com" }, true, true},
		"virtual host":   {func(r *http.Request) { r.Host = "other.example.com" }, true, true},
		"host spelling":  {func(r *http.Request) { r.URL.Host, r.Host = "API.example.com:443", "" }, false, false},
		"path":           {func(r *http.Request) { r.URL.Path = "/refunds" }, true, true},
		"tenant":         {func(r *http.Request) { *r = *r.WithContext(transport.WithTenant(r.Context(), "t")) }, true, true},
		"query":          {func(r *http.Request) { r.URL.RawQuery = "n=2" }, false, true},
		"credential":     {header("Authorization", "Bearer k"), false, true},
		"lower-case key": {header("x-api-key", "k"), false, true},
		"cookie":         {header("Cookie", "session=1"), false, true},
		"account":        {header("Stripe-Account", "acct_1"), false, true},
		"varied header":  {header("X-Vault-Token", "k"), false, true},
		"other header":   {header("X-Stainless-Retry-Count", "1"), false, false},
		"body":           {withBody(`{"a":1,"b":3}`), false, true},
		"body spelling":  {withBody(`{ "b": 2, "a": 1 }`), false, false},
	} {
		for id, want := range map[string]bool{"order-1": c.operation, "": c.content} {
			cfg, ctx := idem.Config{FromContent: true, Vary: []string{"x-vault-token"}}, idem.WithOperation(t.Context(), id)
			changed := request(ctx, "POST", ordersURL, body)
			c.change(changed)
			if got := keyOf(t, cfg, changed) != keyOf(t, cfg, request(ctx, "POST", ordersURL, body)); got != want {
				t.Errorf("%s, with id %q: the key changed = %v, want %v", name, id, got, want)
			}
		}
	}
}

func TestContentTypeDecidesWhatIsSpelling(t *testing.T) {
	key := func(kind, body string) string {
		return keyOf(t, byContent, request(t.Context(), "POST", ordersURL, body, "Content-Type", kind))
	}
	form := func(boundary, value string) string {
		return key("multipart/form-data; boundary="+boundary, "--"+boundary+"\r\n\r\n"+value+"\r\n--"+boundary+"--")
	}
	if key("application/vnd.api+json; charset=utf-8", `[1, 2]`) != key("application/json", `[1,2]`) {
		t.Error("spacing changed the key of JSON")
	}
	if key("text/plain", `[1, 2]`) == key("text/plain", `[1,2]`) {
		t.Error("spacing did not change the key of plain text")
	}
	if form("aaa", "1") != form("bbb", "1") || form("aaa", "1") == form("aaa", "2") {
		t.Error("a form's key must depend on its parts, and not on its boundary")
	}
}

func TestCustomHeaderMakesTheWriteRepeatable(t *testing.T) {
	cfg := idem.Config{Header: "x-request-token"}
	sent, _ := through(t, cfg, order(t.Context(), "1", "x-request-token", "from the SDK"))
	if len(sent.Header) != 1 || uuid.Validate(sent.Header.Get("X-Request-Token")) != nil {
		t.Errorf("header = %v, want only the derived key", sent.Header)
	}
	for ctx, want := range map[context.Context]transport.Repeatable{
		t.Context(): transport.RepeatAtOrigin,
		transport.WithRepeatable(t.Context(), transport.RepeatAnywhere): transport.RepeatAnywhere,
	} {
		for _, header := range [][]string{nil, {"X-Request-Token", "mine"}} {
			if sent, _ := through(t, cfg, order(ctx, "", header...)); transport.RepeatableOf(sent) != want {
				t.Errorf("with %q the level is %v, want %v", header, transport.RepeatableOf(sent), want)
			}
		}
	}
}

func TestRedirectsKeepKeysAtTheOrigin(t *testing.T) {
	keys := make(chan string, 3)
	serve := func(route func(path string) string) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			keys <- r.Header.Get("Idempotency-Key")
			if to := route(r.URL.Path); to != "" {
				http.Redirect(w, r, to, http.StatusTemporaryRedirect)
			}
		}))
		t.Cleanup(server.Close)
		return server
	}
	other := serve(func(string) string { return "" })
	origin := serve(func(path string) string { return map[string]string{"/a": "/b", "/b": other.URL}[path] })
	client := &http.Client{Transport: idem.New(idem.Config{}).Wrap(origin.Client().Transport)}
	for _, own := range []string{"", "random"} {
		resp, err := client.Do(request(idem.WithOperation(t.Context(), "1"), "POST", origin.URL+"/a", "x", "Idempotency-Key", own))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		// An SDK's key goes to the other origin in any case, so there it must be the derived one.
		if a, b, away := <-keys, <-keys, <-keys; a == "" || b == "" || a == b || (uuid.Validate(away) == nil) != (own != "") {
			t.Errorf("with own key %q the hops had %q, %q and %q", own, a, b, away)
		}
	}
}

func TestRandomKeySurvivesARedirectOfItsRetry(t *testing.T) {
	for _, quoted := range []bool{false, true} {
		var keys []string
		server := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
			switch keys = append(keys, req.Header.Get("Idempotency-Key")); len(keys) {
			case 1:
				return nil, io.ErrUnexpectedEOF // it has run
			case 2, 3:
				resp.StatusCode = http.StatusTemporaryRedirect
				resp.Header.Set("Location", req.URL.Path+"/moved")
			}
			return resp, nil
		})
		retrier := retry.New(retry.Config{MinBackoff: time.Millisecond})
		client := &http.Client{Transport: idem.New(idem.Config{Quoted: quoted}).Wrap(retrier.Wrap(server))}
		resp, err := client.Do(request(t.Context(), "POST", ordersURL, "x"))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if keys[0] == "" || !slices.Equal(keys, slices.Repeat(keys[:1], 4)) {
			t.Errorf("one write was sent with the keys %q", keys)
		}
	}
}

func TestLongBodyIsHashedThroughGetBody(t *testing.T) {
	long := strings.Repeat("x", 100)
	want := keyOf(t, byContent, request(t.Context(), "POST", ordersURL, long))
	for _, length := range []int64{100, 0} { // stripe-go leaves it 0
		shared := strings.NewReader(long) // as in openai-go, GetBody rewinds the reader of Body
		req := request(t.Context(), "POST", ordersURL, "")
		req.Body, req.ContentLength = io.NopCloser(shared), length
		req.GetBody = func() (io.ReadCloser, error) {
			shared.Reset(long)
			return io.NopCloser(shared), nil
		}
		sent, body := through(t, idem.Config{FromContent: true, MaxBody: 10}, req)
		if got := sent.Header.Get("Idempotency-Key"); got != want || body != long {
			t.Errorf("length %d: key %s and %d bytes, want %s and 100", length, got, len(body), want)
		}
	}
}

func TestLongOneShotBodyIsRefused(t *testing.T) {
	up := new(upstream)
	for _, layer := range []transport.Middleware{
		idem.New(idem.Config{FromContent: true, MaxBody: 10}), idem.NewDedupe(idem.DedupeConfig{FromContent: true, MaxBody: 10}),
	} {
		body := &trackedBody{Reader: strings.NewReader("eleven long")}
		req, _ := http.NewRequest(http.MethodPost, ordersURL, body)
		var refusal *transport.Refusal
		if r := do(layer.Wrap(up), req).wantErr(t, idem.ErrBodyTooLarge, false); !errors.As(r.err, &refusal) || !body.closed.Load() {
			t.Errorf("%T: error %T, body closed %v", layer, r.err, body.closed.Load())
		}
	}
	up.wantSent(t, 0)
}

func TestValidateNamesEveryBadField(t *testing.T) {
	err := errors.Join(
		idem.Config{Header: "a b", Vary: []string{"ok", ""}, MaxBody: -1}.Validate(),
		idem.DedupeConfig{TTL: transport.Forever, Lease: -time.Second, MaxAnswer: -2, MaxWait: -3, MaxQueue: -4, Outage: 5, Header: ":"}.Validate(),
	)
	for _, want := range []string{
		`idem.Config.Header is "a b"`, `Vary[1] is ""`, "MaxBody is -1", "idem.DedupeConfig.TTL is", "Lease is -1s",
		"MaxAnswer is -2", "MaxWait is -3ns", "MaxQueue is -4", "Outage is 5", `DedupeConfig.Header is ":"`,
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("no %q in:\n%v", want, err)
		}
	}
}
