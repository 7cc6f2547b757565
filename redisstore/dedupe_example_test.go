package redisstore_test

import (
	"fmt"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

func ExampleNewDedupe() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	store := redisstore.NewDedupe(rdb, redisstore.Config{Prefix: "shop:"})
	dedupe := idem.NewDedupe(idem.DedupeConfig{Store: store})
	client := &http.Client{Transport: steady.New(steady.Config{PerCall: []transport.Middleware{dedupe}})}

	// Nothing reaches Redis until the first keyed write.
	client.CloseIdleConnections()
	fmt.Println(rdb.PoolStats().TotalConns, rdb.Close())
	// Output: 0 <nil>
}
