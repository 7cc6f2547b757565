package redisstore

import (
	"context"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var evictingPolicy = regexp.MustCompile(`(?m)^maxmemory_policy:((?:allkeys|volatile)-[a-z]{1,16})\r?$`)

// EvictionPolicy returns the maxmemory-policy of a server that drops keys when it is full. It is empty if
// no server does, or none will say. It reads INFO, because hosted servers commonly forbid CONFIG.
func (s *dedupeStore) EvictionPolicy(ctx context.Context) string {
	var found atomic.Value
	ask := func(ctx context.Context, server redis.Cmdable) error {
		info := server.Info(ctx, "memory").Val()
		if match := evictingPolicy.FindStringSubmatch(info); match != nil && !strings.Contains(info, "\nmaxmemory:0\r") {
			found.Store(match[1])
		}
		return nil
	}
	askNode := func(ctx context.Context, node *redis.Client) error { return ask(ctx, node) }
	_, _ = roundTrip(ctx, s.timeout, func(ctx context.Context) (none struct{}, err error) {
		switch client := s.client.(type) {
		case *redis.ClusterClient:
			return none, client.ForEachMaster(ctx, askNode)
		case *redis.Ring:
			return none, client.ForEachShard(ctx, askNode)
		default:
			return none, ask(ctx, client)
		}
	})
	policy, _ := found.Load().(string)
	return policy
}
