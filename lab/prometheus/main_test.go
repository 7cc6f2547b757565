package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

func fetch(t *testing.T, url string) string {
	t.Helper()
	resp, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v\n%s", url, resp.Status, err, body)
	}
	return string(body)
}

func TestTheExampleServesARealStack(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, listener) }()

	for _, c := range []struct{ path, want string }{
		{"/metrics", `steady_outcome="success"`},
		{"/metrics", "steady_retries_total{"},
		{"/metrics", "steady_breakers{"},
		{"/metrics", "steady_limit_rate_per_second{"},
		{"/debug/steady", "<td>closed"},
		{"/debug/steady?format=json&layer=adaptive", `"rate":`},
	} {
		for page := ""; !strings.Contains(page, c.want); time.Sleep(50 * time.Millisecond) {
			if ctx.Err() != nil {
				t.Fatalf("%s never showed %s:\n%s", c.path, c.want, page)
			}
			if page = fetch(t, "http://"+listener.Addr().String()+c.path); strings.Contains(page, apiKey) {
				t.Fatalf("%s shows the API key:\n%s", c.path, page)
			}
		}
	}
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func TestBadFlags(t *testing.T) {
	_, _, err := parseFlags(strings.Fields("-port 99999 -for -1s stray"))
	for _, want := range []string{"-port is 99999", "-for is -1s", "stray"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in: %v", want, err)
		}
	}
}
