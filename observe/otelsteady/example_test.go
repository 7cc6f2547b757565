package otelsteady_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/steady/steady"
	"github.com/steady/steady/observe/otelsteady"
	"github.com/steady/steady/transport"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	observer := otelsteady.New(otelsteady.Config{Name: "payments"}) // to the global MeterProvider
	stack := steady.New(steady.Config{Observers: []transport.Observer{observer}})
	if _, err := observer.Watch(stack); err != nil { // gauges of its live state
		log.Panic(err)
	}
	client := &http.Client{Transport: stack}

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}
