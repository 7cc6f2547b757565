package fallback_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
)

// site is a loopback server that keeps the text of each request.
type site struct {
	*httptest.Server
	mu       sync.Mutex
	requests []string
}

func newSite(t *testing.T, handler http.HandlerFunc) *site {
	s := new(site)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, _ := httputil.DumpRequest(r, true)
		s.mu.Lock()
		s.requests = append(s.requests, string(text)+fmt.Sprint(r.Trailer))
		s.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

// expect checks that the site got n requests, each with all of has and none of lacks.
func (s *site) expect(t *testing.T, n int, has []string, lacks ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.requests) != n {
		t.Errorf("%d requests, want %d: %q", len(s.requests), n, s.requests)
	}
	for _, request := range s.requests {
		for i, text := range append(has[:len(has):len(has)], lacks...) {
			if want := i < len(has); strings.Contains(request, text) != want {
				t.Errorf("%q present: want %v in\n%s", text, want, request)
			}
		}
	}
}

func busy(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }

// secretCall posts to home with the word HOME in every place that a secret can be.
func secretCall(t *testing.T, home *site, targets ...fallback.Target) (*http.Response, http.CookieJar) {
	t.Helper()
	jar, _ := cookiejar.New(nil)
	client := &http.Client{Jar: jar, Transport: fallback.New(fallback.Config{BaseURL: home.URL + "/v1", Targets: targets}).Wrap(nil)}
	t.Cleanup(client.CloseIdleConnections)
	req, _ := http.NewRequest(http.MethodPost, home.URL+"/v1/a%2Fb?q=shoes&key=HOME&Access_Token=HOME&X-Amz-Signature=HOME&page_token=2", strings.NewReader("order"))
	req.URL.User, req.Host = url.UserPassword("HOME", "HOME"), "HOME.example"
	req.ContentLength, req.Trailer = -1, http.Header{"X-Signature": {"HOME"}}
	req.Header = http.Header{
		"X-Api-Key": {"HOME"}, "X-Unheard-Of": {"HOME"}, "x-lower-case": {"HOME"}, "Cookie": {"id=HOME"},
		"Proxy-Authorization": {"HOME"}, "Content-Type": {"text/plain"}, "X-Region": {"eu"},
	}
	jar.SetCookies(req.URL, []*http.Cookie{{Name: "jar", Value: "HOME", Path: "/"}})
	resp, err := client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	resp.Body.Close()
	return resp, jar
}

func awayAt(s *site) fallback.Target {
	return fallback.Target{Name: "away", BaseURL: s.URL + "/openai/?api-version=1", Header: http.Header{"api-key": {"AWAY"}}, Keep: []string{"x-region"}}
}

func TestSecretsStayAtTheirOrigin(t *testing.T) {
	home := newSite(t, busy)
	away := newSite(t, busy)
	last := newSite(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Set-Cookie", "id=LAST; Path=/") })
	resp, jar := secretCall(t, home, fallback.Target{}, awayAt(away), fallback.Target{BaseURL: home.URL + "/v2"}, fallback.Target{BaseURL: last.URL})

	home.expect(t, 2, []string{"X-Unheard-Of: HOME", "key=HOME", "Authorization: Basic", "Host: HOME", "id=HOME"}, "AWAY")
	away.expect(t, 1, []string{
		"POST /openai/a%2Fb?q=shoes&page_token=2&api-version=1 ", "Api-Key: AWAY", "X-Region: eu", "Content-Type: text/plain", "order",
	}, "HOME", "Authorization")
	last.expect(t, 1, []string{"POST /a%2Fb?q=shoes&page_token=2 "}, "HOME", "Authorization", "AWAY", "X-Region")
	for _, u := range []*url.URL{resp.Request.URL, {Scheme: "http", Host: "HOME.example"}} {
		if cookies := fmt.Sprint(jar.Cookies(u)); resp.StatusCode != http.StatusOK || strings.Contains(cookies, "LAST") {
			t.Errorf("status %d, and the jar has %s", resp.StatusCode, cookies)
		}
	}
}

func TestRedirectsStayWithTheirTarget(t *testing.T) {
	home, storage := newSite(t, busy), newSite(t, busy)
	away := newSite(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/moved")
		if r.URL.Path == "/moved" {
			w.Header().Set("Location", storage.URL+"/file?sig=STORAGE")
		}
		w.WriteHeader(http.StatusTemporaryRedirect)
	})
	target := awayAt(away)
	target.RewriteBody = upper
	resp, _ := secretCall(t, home, fallback.Target{}, target, fallback.Target{})

	home.expect(t, 1, nil)
	away.expect(t, 2, []string{"Api-Key: AWAY", "ORDER!"}, "HOME", "Authorization")
	storage.expect(t, 1, []string{"sig=STORAGE"}, "HOME", "Authorization", "AWAY", "X-Region")
	if got := fallback.AnswerOf(resp.Header); resp.StatusCode != http.StatusTooManyRequests || got != (fallback.Answer{Target: "away", Degraded: true}) {
		t.Errorf("%d from %+v", resp.StatusCode, got)
	}
}

func TestSecondKeyDoesNotFollowARedirectAway(t *testing.T) {
	storage := newSite(t, busy)
	home := newSite(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, storage.URL, http.StatusSeeOther) })
	secretCall(t, home, fallback.Target{Header: http.Header{"X-Api-Key": {"SECOND"}}})
	home.expect(t, 1, []string{"X-Api-Key: SECOND"}, "X-Api-Key: HOME")
	storage.expect(t, 1, nil, "SECOND")
}

func TestOtherURLsPassThrough(t *testing.T) {
	home, other, away := newSite(t, busy), newSite(t, busy), newSite(t, busy)
	client := &http.Client{Transport: fallback.New(fallback.Config{
		BaseURL: home.URL + "/v1", Targets: []fallback.Target{{Header: http.Header{"X-Api-Key": {"HOME"}}}, awayAt(away)}, LastResort: sorry,
	}).Wrap(nil)}
	defer client.CloseIdleConnections()
	for _, u := range []string{other.URL + "/v1/x", home.URL + "/v10/x", home.URL + "/token"} {
		resp, err := client.Get(u)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests || fallback.AnswerOf(resp.Header) != (fallback.Answer{}) {
			t.Fatalf("%s: %v, %v", u, resp, err)
		}
		resp.Body.Close()
	}
	other.expect(t, 1, nil, "HOME")
	away.expect(t, 0, nil)
}

func TestReplayedRedirectKeepsSecretsHome(t *testing.T) {
	home, storage := newSite(t, busy), newSite(t, busy)
	away := newSite(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, storage.URL, http.StatusSeeOther) })
	client := &http.Client{Transport: steady.Chain(nil, idem.NewDedupe(idem.DedupeConfig{FromContent: true}),
		fallback.New(fallback.Config{BaseURL: home.URL, Targets: []fallback.Target{{}, awayAt(away)}}))}
	defer client.CloseIdleConnections()
	for range 2 {
		req, _ := http.NewRequest(http.MethodPost, home.URL, nil)
		req.Header.Set("X-Api-Key", "HOME")
		resp, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
	}
	away.expect(t, 1, nil, "HOME")
	storage.expect(t, 2, nil, "HOME", "AWAY")
}

// http.Client and some SDKs put the URL of a response's Request in their errors.
func TestATargetsQueryKeyReachesNoError(t *testing.T) {
	home := newSite(t, busy)
	away := newSite(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "http://bad host/")
		w.WriteHeader(http.StatusFound)
	})
	addKey := func(_ context.Context, u *url.URL, _ http.Header) error { u.RawQuery += "&code=AWAY"; return nil }
	for _, target := range []fallback.Target{{BaseURL: away.URL + "?code=AWAY"}, {BaseURL: away.URL, Rewrite: addKey}} {
		client := &http.Client{Transport: fallback.New(fallback.Config{BaseURL: home.URL, Targets: []fallback.Target{{}, target}}).Wrap(nil)}
		_, err := client.Get(home.URL + "/x?page=2") //nolint:bodyclose // it fails
		if text := fmt.Sprint(err); !strings.Contains(text, away.URL+"/x?page=2") || strings.Contains(text, "AWAY") {
			t.Errorf("the error is %v", err)
		}
		client.CloseIdleConnections()
	}
	away.expect(t, 2, []string{"code=AWAY"})
}

// A context is reused for calls to other hosts, so a credential in it needs a BaseURL to hold it to one API.
func TestATargetOfOneAPINeedsTheLayerToNameThatAPI(t *testing.T) {
	rt := fallback.New(fallback.Config{}).Wrap(hosts{"a": answers(200, ""), "b": answers(200, "")})
	for _, target := range []fallback.Target{{Header: http.Header{"Authorization": {"for another host"}}}, {BaseURL: "http://b"}} {
		got := call(fallback.WithTargets(t.Context(), target), t, rt, "GET", nil)
		if !strings.Contains(fmt.Sprint(got.err), "Config.BaseURL") || got.outcome.Attempts != 0 {
			t.Errorf("%+v: got %+v", target, got)
		}
	}
}
