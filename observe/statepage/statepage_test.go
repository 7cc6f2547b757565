package statepage_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady/observe/statepage"
	"github.com/steady/steady/transport"
)

type fixed []transport.State

func (f fixed) Snapshot() []transport.State { return f }

type answer struct {
	Layers []struct {
		Layer        string
		Keys, Queued int
		NotClosed    int `json:"breakers_not_closed"`
	}
	Matched int
	States  []transport.State
}

func (a answer) keys() string {
	var keys []string
	for _, s := range a.States {
		keys = append(keys, s.Key)
	}
	return strings.Join(keys, " ")
}

func fetch(stack transport.Snapshotter, query string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	statepage.Handler(stack).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/debug/steady?"+query, nil))
	return w
}

func fetchJSON(t *testing.T, stack transport.Snapshotter, query string) (a answer) {
	t.Helper()
	if err := json.Unmarshal(fetch(stack, "format=json&"+query).Body.Bytes(), &a); err != nil {
		t.Fatal(err)
	}
	return a
}

var mixed = fixed{
	{Layer: "breaker", Key: "well", Host: "a.test", Breaker: "closed"},
	{Layer: "breaker", Key: "probing", Host: "b.test", Breaker: "half-open"},
	{Layer: "breaker", Key: "dead", Host: "c.test", Breaker: "open", RetryAfter: 1234567 * time.Microsecond},
	{Layer: "adaptive", Key: "paused", Host: "a.test", Remaining: -1, RetryAfter: time.Second},
	{Layer: "adaptive", Key: "busy", Host: "b.test", Rate: 12.5, Source: "headers", Remaining: 7, Queued: 40, MaxQueue: 50},
}

func TestQueries(t *testing.T) {
	before := slices.Clone(mixed)
	for query, want := range map[string]string{
		"":                  "dead probing busy paused well",
		"layer=adaptive":    "busy paused",
		"q=a.test":          "paused well",
		"q=rob":             "probing",
		"q=nothing":         "",
		"limit=2":           "dead probing",
		"limit=2&offset=4":  "well",
		"offset=2147483647": "",
	} {
		a := fetchJSON(t, mixed, query)
		if a.keys() != want {
			t.Errorf("%q shows %q, want %q", query, a.keys(), want)
		}
		if got := fmt.Sprint(a.Layers); got != "[{breaker 3 0 2} {adaptive 2 40 0}]" {
			t.Errorf("%q has the totals %s", query, got)
		}
	}
	if !slices.Equal(before, mixed) {
		t.Error("the handler changed the snapshot that it was given")
	}
}

func TestPageShowsEveryColumnAndLinks(t *testing.T) {
	body := fetch(mixed, "limit=3").Body.String() + fetch(mixed, "offset=4&limit=3").Body.String()
	for _, want := range []string{
		`class="open"`, "1.235s", "12.5", "headers", ">7<", "40 of 50", "Showing 3 of 5",
		`offset=3&amp;q=">Next`, `offset=1&amp;q=">Previous`, "</html>",
	} {
		if !strings.Contains(body, want) {
			t.Errorf("the pages lack %q:\n%s", want, body)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const name = `"><script>alert(1)</script>`
	stack := fixed{{Layer: name, Key: name + "\xff", Host: name, Source: name, Breaker: name}}
	for _, format := range []string{"html", "json"} {
		w := fetch(stack, url.Values{"format": {format}, "q": {name}, "layer": {name}}.Encode())
		if body := w.Body.String(); strings.Contains(body, "<script") || !strings.Contains(body, "alert(1)") {
			t.Errorf("%s does not show the name as text:\n%s", format, body)
		}
		if w.Header().Get("X-Content-Type-Options") != "nosniff" || !strings.Contains(w.Header().Get("Content-Type"), format) {
			t.Errorf("%s has the headers %v", format, w.Header())
		}
	}
}

func TestOddValuesStillMakeJSON(t *testing.T) {
	got := fetchJSON(t, fixed{{Key: strings.Repeat("k", 1<<20), Rate: math.Inf(1), Remaining: math.NaN()}}, "").States[0]
	if got.Rate != 0 || got.Remaining != -1 || len(got.Key) > 200 {
		t.Errorf("rate %v, remaining %v, a key of %d bytes", got.Rate, got.Remaining, len(got.Key))
	}
	if body := fetch(fixed{}, "format=json").Body.String(); body != `{"layers":[],"matched":0,"states":[]}`+"\n" {
		t.Errorf("an empty snapshot is %s", body)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	for _, query := range []string{"limit=0", "limit=10001", "limit=x", "offset=-1", "offset=99999999999999999999", "format=xml"} {
		name, _, _ := strings.Cut(query, "=")
		if w := fetch(mixed, query); w.Code != http.StatusBadRequest || !strings.HasPrefix(w.Body.String(), name+" must be") {
			t.Errorf("%s: %d %s", query, w.Code, w.Body)
		}
	}
	w := httptest.NewRecorder()
	statepage.Handler(mixed).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	if w.Code != http.StatusMethodNotAllowed {
		t.Errorf("POST: %d", w.Code)
	}
}

func TestAcceptChoosesJSON(t *testing.T) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("Accept", "application/json")
	statepage.Handler(mixed).ServeHTTP(w, r)
	if !json.Valid(w.Body.Bytes()) {
		t.Errorf("got %s", w.Body)
	}
}

func tenants(n int) fixed {
	stack := make(fixed, n)
	for i := range stack {
		stack[i] = transport.State{Layer: "limiter", Key: fmt.Sprint("tenant-", i), Rate: 10}
	}
	stack[n-7].Queued = 3
	return stack
}

func TestManyTenantsMakeASmallPageWithTheTroubleOnTop(t *testing.T) {
	stack := tenants(100_000)
	if size := fetch(stack, "").Body.Len(); size > 64<<10 {
		t.Errorf("the page has %d bytes", size)
	}
	if a := fetchJSON(t, stack, ""); a.Matched != 100_000 || len(a.States) != 200 || a.States[0].Key != "tenant-99993" {
		t.Errorf("matched %d, showed %d, began with %q", a.Matched, len(a.States), a.States[0].Key)
	}
}

func BenchmarkPageOf100000Tenants(b *testing.B) {
	stack := tenants(100_000)
	for b.Loop() {
		fetch(stack, "")
	}
}

func TestSeveralStacksShareAPage(t *testing.T) {
	w := httptest.NewRecorder()
	statepage.Handler(mixed[:2], mixed[2:]).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
	if got, want := w.Body.String(), fetch(mixed, "format=json").Body.String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestANilStackIsRefusedAtOnce(t *testing.T) {
	defer func() {
		if reason := fmt.Sprint(recover()); !strings.Contains(reason, "stack 1 is nil") {
			t.Errorf("panic: %s", reason)
		}
	}()
	statepage.Handler(mixed, nil)
}
