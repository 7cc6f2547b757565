package redisstore_test

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

// All the processes that run this send 100 calls a second between them, for each API key. Redis is
// not reached until the first call.
func ExampleNewLimiter() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	stack := steady.New(steady.Config{Limiter: &limiter.Config{
		Rate:  100,
		Key:   transport.ByCredential,
		Store: redisstore.NewLimiter(rdb, redisstore.Config{Prefix: "payments:"}),
	}})
	defer func() { _ = rdb.Close() }()

	fmt.Println("buckets so far:", len(stack.Limiter().Snapshot()))
	// Output: buckets so far: 0
}
