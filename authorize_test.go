package steady_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func addToken(req *http.Request) error {
	req.Header.Set("X-Token", "secret")
	return nil
}

func TestAuthorizeCoversOneOrigin(t *testing.T) {
	for url, want := range map[string]bool{
		"https://api.test/v1": true, "https://API.test:443/": true,
		"http://api.test/": false, "http://api.test:443/": false, "https://api.test:8443/": false,
		"https://sub.api.test/": false, "https://api.test.other.test/": false, "https://api.test@other.test/": false,
	} {
		server, req := kit.Play(kit.Answer(200, "")), kit.Request(t.Context(), "GET", url, nil)
		resp, _ := steady.Authorize("https://api.test/", addToken).Wrap(server).RoundTrip(req)
		_ = resp.Body.Close()
		if got := server.Arrivals()[0].Header.Get("X-Token") != ""; got != want {
			t.Errorf("%s got the token: %v", url, got)
		}
		if len(req.Header) > 0 || len(resp.Request.Header) > 0 {
			t.Errorf("%s: the caller can see the token", url)
		}
	}
}

// Tracing layers send a deep copy of the request, and the response then points to that copy.
func TestAResponseHidesTheTokenFromALayerThatCopiesRequests(t *testing.T) {
	server := kit.Play(kit.Answer(200, ""))
	copying := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return server.RoundTrip(req.Clone(req.Context())) })
	resp, _ := steady.Authorize("https://api.test", addToken).Wrap(copying).RoundTrip(kit.Request(t.Context(), "GET", "https://api.test/", nil))
	_ = resp.Body.Close()
	if len(resp.Request.Header) > 0 {
		t.Errorf("the response's request has %v", resp.Request.Header)
	}
}

func TestATokenDoesNotFollowARedirect(t *testing.T) {
	// Each hop adds what it saw to the query, and goes on to the first "next" that is left.
	hop := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		query.Add("saw", r.Header.Get("X-Token"))
		if next := query["next"]; len(next) > 0 {
			query["next"] = next[1:]
			http.Redirect(w, r, next[0]+"?"+query.Encode(), http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, strings.Join(query["saw"], ","))
	})
	api, other := httptest.NewServer(hop), httptest.NewServer(hop)
	defer api.Close()
	defer other.Close()
	client := &http.Client{Transport: steady.New(steady.Config{PerAttempt: []transport.Middleware{steady.Authorize(api.URL, addToken)}})}
	defer client.CloseIdleConnections()

	resp, err := client.Get(fmt.Sprintf("%[1]s?next=%[1]s&next=%[2]s&next=%[1]s", api.URL, other.URL))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if saw, _ := io.ReadAll(resp.Body); string(saw) != "secret,secret,," {
		t.Errorf("the API twice, another origin and the API again saw %q", saw)
	}
}

func TestNothingIsSentWithoutCredentials(t *testing.T) {
	expired, server := errors.New("expired"), kit.Play(kit.Answer(200, ""))
	authorize := steady.Authorize("https://api.test", func(*http.Request) error { return expired })
	body, source := io.Pipe()
	r := kit.Do(authorize.Wrap(server), kit.Request(t.Context(), "POST", "https://api.test/", body))
	if !errors.Is(r.Err, expired) || r.Outcome != (transport.Outcome{}) || server.Sent() != 0 {
		t.Errorf("got %+v after %d requests", r, server.Sent())
	}
	if _, err := source.Write([]byte("x")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the body is not closed: %v", err)
	}
}

func TestAuthorizeRejectsWhatIsNoOrigin(t *testing.T) {
	for _, origin := range []string{"", "api.test", "ftp://api.test", "https://", "https://*.test", "https://api.test/v1", "https://me:secret@api.test", "https://api.test?key=secret", "https://a b"} {
		func() {
			defer func() {
				if text := fmt.Sprint(recover()); !strings.Contains(text, "the origin must be") || strings.Contains(text, "secret") {
					t.Errorf("%q: the panic is %s", origin, text)
				}
			}()
			steady.Authorize(origin, addToken)
		}()
	}
}

func ExampleAuthorize() {
	currentToken := func() (string, error) { return "token", nil }

	authorize := steady.Authorize("https://api.example.com", func(req *http.Request) error {
		token, err := currentToken()
		req.Header.Set("Authorization", "Bearer "+token)
		return err
	})
	stack := steady.New(steady.Config{PerAttempt: []transport.Middleware{authorize}})
	_ = &http.Client{Transport: stack}
}
