package steady_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/steady/steady"
)

func ExampleStack_WrapClient() {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	own := server.Client() // the only client that trusts the server's certificate

	client := steady.New(steady.Config{}).WrapClient(own)

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 404 Not Found
}

func Example_upload() {
	refused := false
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); !refused {
			refused = true
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	client, url := &http.Client{Transport: steady.New(steady.Config{})}, server.URL
	file, _ := os.Open("LICENSE")
	info, _ := file.Stat()

	req, _ := http.NewRequest(http.MethodPut, url, file)
	req.ContentLength = info.Size()
	resp, err := client.Do(req) // each attempt rewinds the file, and the last closes it
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}
