package pool_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/steady/steady"
	"github.com/steady/steady/pool"
)

func get(ctx context.Context, client *http.Client, url string) string {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	resp, err := client.Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.Status
}

func Example() {
	const firstKey, secondKey = "revoked", "good"
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer api.Close()

	keys := pool.New(pool.Config{
		BaseURL: api.URL + "/v1", // what the client calls
		Members: []pool.Member{
			{Name: "first", Header: http.Header{"Authorization": {"Bearer " + firstKey}}},
			{Name: "second", Header: http.Header{"Authorization": {"Bearer " + secondKey}}},
		},
	})
	client := &http.Client{Transport: steady.New(steady.Config{Pools: []*pool.Pool{keys}})}

	for _, conversationID := range []string{"c-1", "c-2", "c-3"} {
		ctx := pool.WithAffinity(context.Background(), conversationID)
		fmt.Println(get(ctx, client, api.URL+"/v1/models"))
	}
	// Output:
	// 200 OK
	// 200 OK
	// 200 OK
}

func ExamplePool_SetMembers() {
	replicas := pool.New(pool.Config{BaseURL: "http://search.internal", Members: []pool.Member{{}}})

	err := replicas.SetMembers(
		pool.Member{BaseURL: "http://search-1.internal:8080", Keep: []string{"Authorization"}},
		pool.Member{BaseURL: "http://search-2.internal:8080", Keep: []string{"Authorization"}, Weight: 2},
	)

	fmt.Println(err, replicas.Snapshot()[2].Key)
	// Output: <nil> search-2.internal:8080
}
