// Replica is built against two releases, which then share one Redis. It places the orders that it is
// asked for over HTTP, prints its address, and ends when its standard input does.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

func main() {
	rdb, shop, patient := redis.NewClient(&redis.Options{Addr: os.Args[1]}), os.Args[2], redisstore.Config{Timeout: time.Minute}
	dedupe := idem.NewDedupe(idem.DedupeConfig{Store: redisstore.NewDedupe(rdb, patient), Lease: 3 * time.Second})
	limit := limiter.New(limiter.Config{
		Rate: 0.001, Burst: 2, MaxWait: transport.NoWait, Key: transport.ByCredential, Store: redisstore.NewLimiter(rdb, patient),
	})
	clients := map[string]*http.Client{
		"/order":   {Transport: dedupe.Wrap(http.DefaultTransport)},
		"/keyed":   {Transport: idem.New(idem.Config{}).Wrap(http.DefaultTransport)},
		"/limited": {Transport: limit.Wrap(http.DefaultTransport)},
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.FormValue("id")
		req, _ := http.NewRequestWithContext(idem.WithOperation(r.Context(), id), http.MethodPost, shop+r.URL.Path, strings.NewReader(id))
		req.Header.Set("Authorization", "Bearer gateway")
		req.Header.Set("Ocp-Apim-Subscription-Key", r.FormValue("account"))
		resp, err := clients[r.URL.Path].Do(req)
		if err != nil {
			fmt.Fprint(w, err)
			return
		}
		defer resp.Body.Close()
		fmt.Fprint(w, resp.StatusCode, " ")
		io.Copy(w, resp.Body)
	}))
	fmt.Println(listener.Addr())
	io.Copy(io.Discard, os.Stdin)
}
