package transport_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steady/steady/transport"
)

func ExampleNewBase() {
	base := transport.NewBase()
	base.ResponseHeaderTimeout = 30 * time.Minute // a model that thinks for long

	fmt.Println(base.MaxIdleConnsPerHost, "idle connections for each host")
	// Output: 1024 idle connections for each host
}

func ExampleNewTimeout() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()

	timeout := transport.NewTimeout(transport.TimeoutConfig{Attempt: 50 * time.Millisecond, Idle: time.Minute})
	req, _ := http.NewRequest(http.MethodGet, server.URL, nil)
	_, err := timeout.Wrap(nil).RoundTrip(req)
	fmt.Println(err)
	// Output: steady: attempt timeout of 50ms exceeded
}

func ExampleNewRouter() {
	router := transport.NewRouter(transport.RouterConfig{
		Routes:  map[string]http.RoundTripper{"POST pay.test/v1/": announce("payments")},
		Default: announce("everything else"),
	})
	client := &http.Client{Transport: router}
	_, _ = client.PostForm("https://pay.test/v1/charges", nil)
	_, _ = client.Get("https://pay.test/v1/charges")
	// Output:
	// payments
	// everything else
}

func announce(name string) http.RoundTripper {
	return transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		fmt.Println(name)
		return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
	})
}
