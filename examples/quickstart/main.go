// Quickstart is the README's first example: a POST that is throttled once, and then goes through.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/steady/steady"
)

func main() {
	var first sync.Once // stands in for a provider that answers 429 once
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		first.Do(func() { w.WriteHeader(http.StatusTooManyRequests) })
	}))

	client := &http.Client{Transport: steady.New(steady.Config{})} // give this client to any SDK

	resp, err := client.PostForm(api.URL, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status) // 200 OK
}
