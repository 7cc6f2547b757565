package steadytest_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Location", "/things/1")
	w.WriteHeader(http.StatusCreated)
	_, _ = io.Copy(w, r.Body)
})

func post(ctx context.Context, rt http.RoundTripper, url, body string, header ...string) kit.Result {
	return kit.Do(rt, kit.Request(ctx, http.MethodPost, url, strings.NewReader(body), header...))
}

// A fault looks the same to the caller, and does the same work, wherever it is made.
func TestEachFaultOverSocketsInMemoryAndInjected(t *testing.T) {
	ways := map[string]func(*testing.T, *steadytest.Provider, steadytest.Fault) (http.RoundTripper, string){
		"sockets": func(t *testing.T, p *steadytest.Provider, fault steadytest.Fault) (http.RoundTripper, string) {
			p.Script(fault)
			server := httptest.NewServer(p)
			t.Cleanup(server.Close)
			return server.Client().Transport, server.URL
		},
		"in memory": func(t *testing.T, p *steadytest.Provider, fault steadytest.Fault) (http.RoundTripper, string) {
			p.Script(fault)
			return steadytest.InMemory(t, p), "https://api.test"
		},
		"injected": func(t *testing.T, p *steadytest.Provider, fault steadytest.Fault) (http.RoundTripper, string) {
			return steadytest.Inject(fault).Wrap(steadytest.InMemory(t, p)), "http://api.test"
		},
	}
	for fault, want := range map[steadytest.Fault]struct {
		status  int
		broken  bool
		effects int
	}{
		steadytest.None: {200, false, 1}, steadytest.Throttle: {429, false, 0}, steadytest.SpentCredit: {429, false, 0},
		steadytest.BadRequest: {400, false, 0}, steadytest.ServerError: {500, false, 0}, steadytest.Unavailable: {503, false, 0},
		steadytest.Overloaded: {503, false, 0}, steadytest.OverloadedStream: {503, false, 0}, steadytest.Hang: {0, true, 0},
		steadytest.LostReply: {0, true, 1}, steadytest.ErrorAfterWork: {500, false, 1}, steadytest.CutShort: {200, true, 1},
	} {
		for way, connect := range ways {
			for api, handler := range map[string]http.Handler{"built in": nil, "own": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "placed") })} {
				t.Run(fmt.Sprint(fault, "/", way, "/", api), func(t *testing.T) {
					p := steadytest.NewProvider(steadytest.Config{Handler: handler})
					rt, url := connect(t, p, fault)
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					if fault == steadytest.Hang {
						time.AfterFunc(20*time.Millisecond, cancel)
					}
					got := post(ctx, rt, url+"/orders", `{"order":"a"}`)
					if effects := len(p.Ledger().Effects); got.Status != want.status || (got.Err != nil) != want.broken || effects != want.effects {
						t.Errorf("status %d, error %v, %d effects; want %+v", got.Status, got.Err, effects, want)
					}
				})
			}
		}
	}
}

func TestInjectedFaultsComeInOrderInTheVendorsShape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := steadytest.NewProvider(steadytest.Config{ChunkDelay: time.Second})
		rt := steadytest.Inject(steadytest.Overloaded, steadytest.OverloadedStream, steadytest.CutShort).Wrap(steadytest.InMemory(t, p))
		for i, want := range []struct {
			status int
			text   string
			broken bool
		}{{529, "overloaded_error", false}, {200, "event: error", false}, {200, "message_start", true}, {200, "message_stop", false}} {
			got := post(t.Context(), rt, "https://api.test/v1/messages", `{"model":"m","stream":true}`)
			if got.Status != want.status || !strings.Contains(got.Body, want.text) || (got.Err != nil) != want.broken {
				t.Errorf("call %d: %d %q, %v; want %+v", i+1, got.Status, got.Body, got.Err, want)
			}
		}
		kit.Get(t.Context(), steadytest.Inject(steadytest.Unavailable).Wrap(rt), "https://api.test/anything").
			Want(t, 503, `{"error":{"code":null,"message":"The service is unavailable.","param":null,"type":"server_error"}}`)
	})
}

func TestInjectIsALayer(t *testing.T) {
	steadytest.TestLayer(t, func() transport.Middleware { return steadytest.Inject() })
}

func TestAHandlerOfYourOwnGetsKeysAndALedger(t *testing.T) {
	p := steadytest.NewProvider(steadytest.Config{Handler: echo})
	rt, ctx := steadytest.InMemory(t, p), t.Context()
	p.Script(steadytest.LostReply)
	post(ctx, rt, "http://api.test/things", "keyed", "Idempotency-Key", "k")
	resp, err := rt.RoundTrip(kit.Request(ctx, http.MethodPost, "http://api.test/things", strings.NewReader("keyed"), "Idempotency-Key", "k"))
	if err != nil || resp.StatusCode != http.StatusCreated || resp.Header.Get("Location") != "/things/1" || resp.Header.Get("Idempotent-Replayed") != "true" {
		t.Fatalf("the replay is %+v, %v", resp, err)
	}
	resp.Body.Close()
	if got := post(ctx, rt, "http://api.test/others", "keyed", "Idempotency-Key", "k"); got.Status != 400 {
		t.Errorf("the key on another path got %d", got.Status)
	}
	for range 2 {
		post(ctx, rt, "http://api.test/things?a=1", "").Want(t, 201, "")
		kit.Get(ctx, rt, "http://api.test/things").Want(t, 201, "")
	}
	if l := p.Ledger(); fmt.Sprint(l.Effects) != "map[POST /things keyed:1 POST /things?a=1:2]" || l.Duplicates != 1 || l.Replays != 1 || l.Requests != 7 {
		t.Errorf("ledger %+v", l)
	}
}

// The bubble fails the test if a handler or a connection outlives it.
func TestInMemoryStreamsInVirtualTimeAndLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := steadytest.NewProvider(steadytest.Config{Latency: time.Hour, ChunkDelay: time.Minute})
		rt, began := steadytest.InMemory(t, p), time.Now()
		const url, body = "https://api.test/v1/chat/completions", `{"model":"m","stream":true}`
		resp, err := rt.RoundTrip(kit.Request(t.Context(), http.MethodPost, url, strings.NewReader(body)))
		if err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(resp.Body) // never closed, on purpose
		for i := range 6 {
			if want := time.Hour + time.Duration(i/2)*time.Minute; !lines.Scan() || time.Since(began) != want {
				t.Fatalf("line %d came after %v, want %v", i, time.Since(began), want)
			}
		}

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if got := post(brief, rt, url, body); !errors.Is(got.Err, context.DeadlineExceeded) || got.Took != time.Second {
			t.Errorf("a call that gave up: %+v", got)
		}
		p.Script(steadytest.Hang)
		go post(context.Background(), rt, url, body)
		synctest.Wait()
	})
}

func TestConfigNamesEveryBadField(t *testing.T) {
	defer func() {
		text := fmt.Sprint(recover())
		for _, field := range strings.Fields("Rate Burst Hints Latency Jitter ChunkDelay ErrorRate LostRate") {
			if !strings.Contains(text, "steadytest.Config."+field+" is") {
				t.Errorf("no %s in:\n%s", field, text)
			}
		}
	}()
	steadytest.NewProvider(steadytest.Config{Rate: math.NaN(), Burst: 0.5, Hints: 9, Latency: -1, Jitter: -1, ChunkDelay: -1, ErrorRate: 2, LostRate: -1})
}
