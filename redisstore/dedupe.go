package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
)

// NewDedupe returns a store for [idem.DedupeConfig]. It keeps each record in one string, under the
// prefix, "dedupe:" and a hash. It panics if client is nil or cfg is not valid.
//
// A record that Redis loses lets a duplicate through, so turn persistence on and eviction off.
func NewDedupe(client redis.UniversalClient, cfg Config) idem.Store {
	return &dedupeStore{newConn(client, cfg)}
}

type dedupeStore struct{ conn }

// readHeld gives a value that is empty, or is no string, as one that is plainly no record. To take
// it for a free key, or for an outage, could send a call again.
const readHeld = `
local held = redis.pcall('GET', KEYS[1])
if type(held) == 'table' then
  if not string.find(held.err, 'WRONGTYPE', 1, true) then return held end
  held = '?'
end
if held == '' then held = '?' end
held = held or ''
`

var (
	loadRecord = redis.NewScript(readHeld + `return {held, redis.call('PTTL', KEYS[1])}`)
	swapRecord = redis.NewScript(readHeld + `
local old, new, ttl = ARGV[1], ARGV[2], ARGV[3]
if held ~= old and held ~= new then return 0 end
if new == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], new, 'PX', ttl) end
return 1`)
)

func (s *dedupeStore) recordKey(key string) []string { return []string{s.prefix + "dedupe:" + key} }

func (s *dedupeStore) Load(ctx context.Context, key string) ([]byte, time.Duration, error) {
	reply, err := s.run(ctx, loadRecord, s.recordKey(key)).Slice()
	if err != nil {
		return nil, 0, err
	}
	held, leftMs := reply[0].(string), reply[1].(int64)
	return []byte(held), time.Duration(max(0, leftMs)) * time.Millisecond, nil
}

func (s *dedupeStore) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	return s.run(ctx, swapRecord, s.recordKey(key), old, next, max(1, ttl.Milliseconds())).Bool()
}
