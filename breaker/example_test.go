package breaker_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer server.Close()

	circuits := breaker.New(breaker.Config{ConsecutiveFailures: 2, OpenFor: time.Minute})
	client := &http.Client{Transport: circuits.Wrap(nil)}
	for range 3 {
		resp, err := client.Get(server.URL)
		if errors.Is(err, breaker.ErrOpen) {
			fmt.Println("not sent: the breaker is", circuits.Snapshot()[0].Breaker)
		} else if err == nil {
			fmt.Println(resp.Status)
			_ = resp.Body.Close()
		}
	}
	// Output:
	// 502 Bad Gateway
	// 502 Bad Gateway
	// not sent: the breaker is open
}

func ExampleBreaker_Force() {
	stack := steady.New(steady.Config{})
	client := &http.Client{Transport: stack}

	if err := stack.Breaker().Force("payments.test", breaker.Open); err != nil {
		log.Fatal(err)
	}
	defer stack.Breaker().Release("payments.test")

	_, err := client.Get("https://payments.test/v1/charges")
	fmt.Println(errors.Is(err, breaker.ErrOpen))
	// Output: true
}
