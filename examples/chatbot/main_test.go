package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/examples/chatbot/rush"
	"github.com/steady/steady/steadytest"
)

func chat(t *testing.T, baseURL, key, input string, args ...string) (string, error) {
	env := map[string]string{"CHATBOT_BASE_URL": baseURL, "CHATBOT_API_KEY": key}
	var out strings.Builder
	err := run(t.Context(), args, func(name string) string { return env[name] }, strings.NewReader(input), &out)
	return out.String(), err
}

func wantInOrder(t *testing.T, out string, parts ...string) {
	t.Helper()
	for i := range parts {
		parts[i] = regexp.QuoteMeta(parts[i])
	}
	if !regexp.MustCompile("(?s)" + strings.Join(parts, ".*")).MatchString(out) {
		t.Errorf("want %q in order in:\n%s", parts, out)
	}
}

func TestWithNoSetUpItPlaysAnOutage(t *testing.T) {
	out, err := chat(t, "", "", "", "-rush", "100ms")
	if err != nil {
		t.Fatal(err)
	}
	wantInOrder(t, out, "bot (large): "+steadytest.Answer("large"), "bot (small): "+steadytest.Answer("small"),
		"bot (last-resort): "+apology, "bot (large): ", "large", "$0.0", "small", "$0.0",
		"many small calls", "good tenants", "a few large calls", "good tenants")
}

func TestTheGoodTenantsGetThroughARush(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, abuse := range []rush.Abuse{rush.ManySmall, rush.FewLarge} {
		synctest.Test(t, func(t *testing.T) {
			inMemory := func(h http.Handler) (http.RoundTripper, string, func()) {
				return steadytest.InMemory(t, h), "http://api.test", func() {}
			}
			var out strings.Builder
			if err := playRush(t.Context(), crowdOf(abuse, 5*time.Second), inMemory, &out); err != nil {
				t.Fatal(err)
			}
			t.Log(&out)
			if !regexp.MustCompile(`good tenants +\d+ +(100|99)\.`).MatchString(out.String()) {
				t.Error("the good tenants lost calls")
			}
			wantInOrder(t, out.String(), "key-6 is set aside: revoked", "The abuser has spent $0.")
		})
	}
}

func TestWithAURLAndKeyItTalksToThatService(t *testing.T) {
	api := steadytest.NewProvider(steadytest.Config{})
	api.SetOutage("first", steadytest.SpentCredit)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sk-right" {
			http.Error(w, "unknown key "+r.Header.Get("Authorization"), http.StatusUnauthorized)
			return
		}
		api.ServeHTTP(w, r)
	}))
	defer server.Close()

	out, err := chat(t, server.URL+"/v1/", "sk-right", "Hello?\n\nAnd again?\n", "-models", "first,second", "-price", "second=0/1e6")
	billed := api.Ledger().Billed["second"]
	if err != nil || billed.Requests != 2 {
		t.Fatalf("got %v, and the bill %+v", err, billed)
	}
	wantInOrder(t, out, "bot (second): "+steadytest.Answer("second"), "bot (second): ", fmt.Sprintf("$%d.00", billed.Output))

	out, err = chat(t, server.URL+"/v1", "sk-wrong", "Hello?\n")
	if err == nil || !strings.Contains(err.Error(), "401") || strings.Contains(out+err.Error(), "sk-wrong") {
		t.Errorf("with a wrong key: %v\n%s", err, out)
	}
}

func TestHalfASetUpIsRefused(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for _, env := range [][2]string{{server.URL, ""}, {"", "sk"}, {"no scheme", "sk"}} {
		if _, err := chat(t, env[0], env[1], ""); err == nil || !strings.Contains(err.Error(), "CHATBOT_BASE_URL") {
			t.Errorf("%q: got %v", env, err)
		}
	}
	for _, price := range []string{"small", "small=1", "small=1/2/3"} {
		if (priceList{}).add(price) == nil {
			t.Errorf("-price %s was accepted", price)
		}
	}
}

func TestAStreamIsPrintedAsTextAndMustEnd(t *testing.T) {
	var out strings.Builder
	_, err := printStream(strings.NewReader(": ping\n"+`data: {"choices":[{"delta":{"content":"a\u001b[2Jb"}}]}`+"\n"), &out)
	if out.String() != "a[2Jb" || err == nil {
		t.Errorf("printed %q, and returned %v", &out, err)
	}
}
