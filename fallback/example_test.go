package fallback_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/transport"
)

func outOfCredit(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, `{"error":{"type":"insufficient_quota"}}`, http.StatusTooManyRequests)
}

func ask(ctx context.Context, client *http.Client, url, question string) string {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(question))
	resp, err := client.Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return string(text)
}

func Example() {
	primary := httptest.NewServer(http.HandlerFunc(outOfCredit))
	defer primary.Close()
	backup := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.Path, " with ", r.Header.Get("Api-Key"))
	}))
	defer backup.Close()

	fallbacks := fallback.New(fallback.Config{
		BaseURL: primary.URL + "/v1",
		Targets: []fallback.Target{
			{Name: "primary"}, // the request as the caller made it
			{Name: "backup", BaseURL: backup.URL + "/openai/v1", Header: http.Header{"Api-Key": {"the backup's key"}}},
		},
		LastResort: func(*http.Request) (*http.Response, error) {
			return fallback.Respond(http.StatusOK, "text/plain", []byte("We are busy. Please ask again soon.")), nil
		},
	})
	client := &http.Client{Transport: steady.New(steady.Config{PerCall: []transport.Middleware{fallbacks}})}

	ctx, answer := fallback.Track(context.Background())
	reply := ask(ctx, client, primary.URL+"/v1/chat", "Hello")
	fmt.Println(answer().Target, answer().Degraded)

	fmt.Println(reply)
	// Output:
	// backup true
	// /openai/v1/chat with the backup's key
}

func ExampleWithTargets() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte("express")) {
			outOfCredit(w, r)
			return
		}
		fmt.Fprintf(w, "quoted %s", body)
	}))
	defer api.Close()
	client := &http.Client{Transport: steady.Chain(nil, fallback.New(fallback.Config{}))}

	ctx := fallback.WithTargets(context.Background(),
		fallback.Target{Scope: "express"},
		fallback.Target{Scope: "ground", RewriteBody: func(context.Context, []byte) ([]byte, error) {
			return []byte("service=ground"), nil
		}})

	fmt.Println(ask(ctx, client, api.URL, "service=express"))
	// Output: quoted service=ground
}
