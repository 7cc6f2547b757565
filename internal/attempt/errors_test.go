package attempt

import (
	"net/http"
	"net/http/httptest"
	"testing"

	kit "github.com/steady/steady/internal/testing/testkit"
)

func TestMistakesThatNetHTTPFindsLateArePermanent(t *testing.T) {
	for name, c := range map[string]struct {
		http2 bool
		spoil func(*http.Request)
	}{
		"query":             {false, func(req *http.Request) { req.URL.RawQuery = "q=a\nb" }},
		"port":              {false, func(req *http.Request) { req.URL.Host = "127.0.0.1:99999" }},
		"HTTP/2 Host":       {true, func(req *http.Request) { req.Host = "a b" }},
		"HTTP/2 path":       {true, func(req *http.Request) { req.URL.Path = "orders" }},
		"HTTP/2 Connection": {true, func(req *http.Request) { req.Header.Set("Connection", "TE") }},
		"HTTP/2 Upgrade":    {true, func(req *http.Request) { req.Header.Set("Upgrade", "h2c") }},
		"HTTP/2 encoding":   {true, func(req *http.Request) { req.Header.Set("Transfer-Encoding", "gzip") }},
		"HTTP/2 trailer":    {true, func(req *http.Request) { req.Trailer = http.Header{"Content-Length": nil} }},
	} {
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.EnableHTTP2 = c.http2
		server.StartTLS()
		req := kit.Request(t.Context(), http.MethodGet, server.URL, nil)
		c.spoil(req)
		if _, err := Send(server.Client().Transport, req); err == nil || !IsPermanent(err) {
			t.Errorf("%s: error %v is not permanent", name, err)
		}
		server.Close()
	}
}
