package observe_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/steady/steady/observe"
)

func newServer() *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/broken" {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
}

func get(client *http.Client, url string) {
	if resp, err := client.Get(url); err == nil {
		resp.Body.Close()
	}
}

// steadyOutput drops the fields that differ from run to run.
func steadyOutput(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey || a.Key == "host" || a.Key == "call_id" || a.Key == "duration" {
		return slog.Attr{}
	}
	return a
}

func Example() {
	server := newServer()
	defer server.Close()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: steadyOutput}))

	var counters observe.Counters
	client := &http.Client{Transport: observe.New(observe.Slog(logger), &counters).Wrap(nil)}

	get(client, server.URL+"/healthy")
	get(client, server.URL+"/broken?key=secret")

	counts := counters.Snapshot()
	fmt.Println(counts.Calls, "calls,", counts.Failures, "failed")
	// Output:
	// level=WARN msg="steady: call failed" event=call layer=observe method=GET status=502 attempt=1
	// 2 calls, 1 failed
}
