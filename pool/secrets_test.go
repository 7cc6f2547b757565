package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

// site is a server on a socket that keeps the text of its requests.
type site struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func newSite(t *testing.T, h http.HandlerFunc) *site {
	s := new(site)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, fmt.Sprint(r.Host, r.URL, r.Header))
		s.mu.Unlock()
		h(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *site) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.seen, "\n")
}

func answerOK(http.ResponseWriter, *http.Request) {}

func callersRequest(ctx context.Context, url string) *http.Request {
	return kit.Request(ctx, http.MethodGet, url+"?page=2&api_key=secret-caller", nil, "X-Request-Id", "r-1",
		"Authorization", "Bearer secret-caller", "Cookie", "id=secret-caller", "X-Figma-Token", "secret-caller", "X-Acme-Account", "secret-caller")
}

func TestNoMemberSeesAnothersCredential(t *testing.T) {
	elsewhere := newSite(t, answerOK)
	redirect := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "id=secret-cookie")
		switch {
		case strings.HasSuffix(r.URL.Path, "/items"):
			http.Redirect(w, r, "moved", http.StatusTemporaryRedirect)
		default:
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		}
	}
	sites := map[string]*site{"a": newSite(t, redirect), "b": newSite(t, redirect), "c": newSite(t, redirect), "none": newSite(t, redirect)}
	p := pool.New(pool.Config{BaseURL: sites["a"].URL + "/v1", Members: []pool.Member{
		{Header: http.Header{"X-Api-Key": {"secret-a"}, "X-Acme-Account": {"secret-a"}}},
		{BaseURL: sites["b"].URL + "/deployment", Header: http.Header{"Fastly-Key": {"secret-b"}}},
		{BaseURL: sites["c"].URL + "?key=secret-c"},
		{BaseURL: sites["none"].URL},
	}})
	client := &http.Client{Transport: steady.New(steady.Config{Pools: []*pool.Pool{p}})}
	defer client.CloseIdleConnections()
	for n := range 40 {
		resp, err := client.Do(callersRequest(pool.WithAffinity(t.Context(), fmt.Sprint(n%20)), sites["a"].URL+"/v1/items"))
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
	}
	sites["elsewhere"] = elsewhere
	for name, s := range sites {
		if rest := strings.ReplaceAll(s.text(), "secret-"+name, ""); strings.Contains(rest, "secret-") {
			t.Errorf("%s saw a secret that is not its own:\n%.1500s", name, rest)
		}
	}
}

func TestWhatAMemberGets(t *testing.T) {
	for name, c := range map[string]struct {
		member      pool.Member
		url, absent string
		present     []string
	}{
		"the caller's own": {url: itemURL + "?page=2&api_key=secret-caller", present: []string{"Bearer secret-caller"}},
		"a key": {
			member: pool.Member{Header: http.Header{"xi-api-key": {"own"}}},
			url:    itemURL + "?page=2", present: []string{"Xi-Api-Key:[own]", "r-1"}, absent: "Bearer",
		},
		"a deployment": {
			member: pool.Member{BaseURL: "https://eu.test/openai?api-version=1"},
			url:    "https://eu.test/openai/items?page=2&api-version=1", present: []string{"r-1"}, absent: "Bearer",
		},
		"a replica": {
			member: pool.Member{BaseURL: "http://replica.test/v1", Keep: []string{"authorization"}},
			url:    "http://replica.test/v1/items?page=2", present: []string{"Bearer secret-caller"}, absent: "Cookie",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got *http.Request
			rt := pool.New(pool.Config{BaseURL: baseURL, Members: []pool.Member{c.member}}).Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				got = req
				return instant(req)
			}))
			kit.Do(rt, callersRequest(t.Context(), itemURL))
			header := fmt.Sprint(got.Header)
			if got.URL.String() != c.url || c.absent != "" && strings.Contains(header, c.absent) ||
				slices.ContainsFunc(c.present, func(text string) bool { return !strings.Contains(header, text) }) {
				t.Errorf("got %s %s", got.URL, header)
			}
		})
	}
}

func TestNoCredentialIsInALabelOrAnError(t *testing.T) {
	for name, fault := range faults {
		virtual(t, name, func(t *testing.T) {
			var shown strings.Builder
			events := transport.ObserverFunc(func(_ context.Context, e transport.Event) { fmt.Fprintf(&shown, "%+v\n", e) })
			p := pool.New(pool.Config{BaseURL: baseURL, Members: []pool.Member{
				{Header: keyHeader(0)}, {Header: keyHeader(1)}, {BaseURL: "https://eu.test/v1?key=sk-secret-2"},
			}})
			stack := steady.New(steady.Config{Base: kit.Play(fault.step), Pools: []*pool.Pool{p}, Observers: []transport.Observer{events}})
			for range 20 {
				ctx, cancel := context.WithTimeout(t.Context(), 100*latency)
				resp, err := (&http.Client{Transport: stack}).Do(kit.Request(ctx, http.MethodGet, itemURL, nil))
				if fmt.Fprintln(&shown, err); err == nil {
					fmt.Fprintln(&shown, resp.Request.URL, resp.Body.Close())
				}
				cancel()
			}
			if fmt.Fprintf(&shown, "%+v", stack.Snapshot()); strings.Contains(shown.String(), "sk-secret") {
				t.Error(&shown)
			}
		})
	}
}

func TestBadConfig(t *testing.T) {
	err := pool.Config{MaxQueue: -1, Members: []pool.Member{
		{BaseURL: "ftp://sk-secret"}, {BaseURL: "https://user:sk-secret@eu.test"}, {Header: http.Header{"Key": {"sk-secret\n"}}},
		{Name: "twin"}, {Name: "twin", Weight: -1},
	}}.Validate()
	for _, field := range []string{"BaseURL", "MaxQueue", "Members[0].BaseURL", "Members[1].BaseURL", "Members[2].Header", "Members[4].Name", "Members[4].Weight"} {
		if err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "sk-secret") {
			t.Errorf("want %s, and no secret, in: %v", field, err)
		}
	}
	for _, n := range []int{0, 10_001} {
		if (pool.Config{BaseURL: baseURL, Members: newService(n).members()}).Validate() == nil {
			t.Errorf("%d members were accepted", n)
		}
	}
}

func TestARewriteThatFailsSkipsItsMember(t *testing.T) {
	errNoToken := errors.New("no token")
	broken := pool.Member{Name: "broken", Rewrite: func(context.Context, *url.URL, http.Header) error { return errNoToken }}
	upper := pool.Member{Name: "upper", RewriteBody: func(_ context.Context, body []byte) ([]byte, error) {
		return []byte(strings.ToUpper(string(body))), nil
	}}
	script := kit.Play(kit.Answer(200, "ok"))
	p := pool.New(pool.Config{BaseURL: baseURL, Members: []pool.Member{broken, upper}, MaxBody: 8})
	rt := p.Wrap(script)
	for n := range 10 {
		keyedWriter(t.Context(), rt, n).Want(t, 200, "ok")
		post(t.Context(), rt).Want(t, 200, "ok")
	}
	if slices.ContainsFunc(script.Arrivals(), func(a kit.Arrival) bool { return a.Body != "ORDER" }) {
		t.Errorf("the requests were %+v", script.Arrivals())
	}
	long := kit.Request(t.Context(), http.MethodPost, itemURL, io.MultiReader(strings.NewReader("a long order")))
	if r := kit.Do(rt, long); r.Err == nil || r.Attempts > 0 {
		t.Errorf("a body over MaxBody got %+v", r)
	}
	setMembers(t, p, broken)
	if r := post(t.Context(), rt); !errors.Is(r.Err, errNoToken) || r.MayHaveRun {
		t.Errorf("with no other member: %+v", r)
	}
}
