package reads_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/steady/steady"
	"github.com/steady/steady/reads"
)

func Example() {
	var first sync.Once
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		first.Do(func() { w.WriteHeader(http.StatusBadGateway) })
	}))
	defer api.Close()

	stack := steady.New(steady.Config{Reads: []reads.Rule{
		reads.Elasticsearch,
		reads.Patterns("POST /v1/{catalog}/lookup"),
		func(req *http.Request) bool { return req.Header.Get("X-Dry-Run") == "true" },
	}})

	resp, err := (&http.Client{Transport: stack}).PostForm(api.URL+"/v1/books/lookup", nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}
