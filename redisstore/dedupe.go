package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
)

// NewDedupe returns a store for [idem.DedupeConfig]. It keeps each record in one string, under the
// prefix, "dedupe:" and a hash. It panics if client is nil or cfg is not valid.
//
// A record that Redis loses lets a duplicate through, so turn persistence on and eviction off. The
// layer emits a transport.EventStoreEvicts if the server says that it evicts.
func NewDedupe(client redis.UniversalClient, cfg Config) idem.Store {
	return &dedupeStore{conn: newConn(client, cfg)}
}

type dedupeStore struct {
	conn
	nodes      sync.Map    // of *node, by address
	slotsKnown atomic.Bool // a cluster client has loaded its map of slots
}

// node batches the commands for one server, so that a cluster node that hangs holds up only its own
// keys. Writes have their own queue: a renewal or an answer must not wait behind a burst of new calls.
type node struct {
	loads, swaps *batcher[command, *redis.Cmd]
}

// command is one run of a script on one key.
type command struct {
	key  string
	args []any
}

// smallRecord is the size up to which a record is read without knowing its size first.
const smallRecord = maxBatchBytes / maxBatch

// readHeld begins both scripts. It turns a value that is empty or is not a string into "?", which the layer
// rejects as a corrupt record. To take such a value for a free key or an outage could send a call again.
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
	// A record over ARGV[1] bytes is left out, and its size is given.
	loadRecord = redis.NewScript(readHeld + `
return {#held <= tonumber(ARGV[1]) and held or '', #held, redis.call('PTTL', KEYS[1])}`)
	swapRecord = redis.NewScript(readHeld + `
local old, new, ttl = ARGV[1], ARGV[2], ARGV[3]
if held ~= old and held ~= new then return 0 end
if new == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], new, 'PX', ttl) end
return 1`)
)

func (s *dedupeStore) recordKey(key string) string { return s.prefix + "dedupe:" + key }

// Load asks again for a large record, in a batch that has room for it.
func (s *dedupeStore) Load(ctx context.Context, key string) ([]byte, time.Duration, error) {
	key = s.recordKey(key)
	for room := smallRecord; ; {
		cmd, err := s.nodeOf(ctx, key).loads.do(ctx, command{key, []any{room}}, room)
		if err != nil {
			return nil, 0, err
		}
		reply, err := cmd.Slice()
		if err != nil {
			return nil, 0, err
		}
		held, size, leftMs := reply[0].(string), int(reply[1].(int64)), reply[2].(int64)
		if size <= room {
			return []byte(held), time.Duration(max(0, leftMs)) * time.Millisecond, nil
		}
		room = size
	}
}

func (s *dedupeStore) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	key = s.recordKey(key)
	cmd, err := s.nodeOf(ctx, key).swaps.do(ctx, command{key, []any{old, next, max(1, ttl.Milliseconds())}}, len(old)+len(next))
	if err != nil {
		return false, err
	}
	return cmd.Bool()
}

// nodeOf makes no call to Redis. Until a cluster's slots are known, all its keys share one node.
func (s *dedupeStore) nodeOf(ctx context.Context, key string) *node {
	var addr string
	if s.slotsKnown.Load() {
		addr = s.masterOf(ctx, key)
	}
	n, ok := s.nodes.Load(addr)
	if !ok {
		n, _ = s.nodes.LoadOrStore(addr, &node{s.batcherOf(loadRecord), s.batcherOf(swapRecord)})
	}
	return n.(*node)
}

// masterOf is empty unless the client is of a cluster. The client's first use of it loads the slots.
func (s *dedupeStore) masterOf(ctx context.Context, key string) string {
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		if master, err := cluster.MasterForKey(ctx, key); err == nil {
			return master.Options().Addr
		}
	}
	return ""
}

func (s *dedupeStore) batcherOf(script *redis.Script) *batcher[command, *redis.Cmd] {
	return newBatcher(s.timeout, func(ctx context.Context, commands []command) ([]*redis.Cmd, error) {
		if !s.slotsKnown.Load() && s.masterOf(ctx, commands[0].key) != "" {
			s.slotsKnown.Store(true)
		}
		replies, err := s.pipeline(ctx, script.EvalSha, commands)
		if slices.ContainsFunc(replies, lacksScript) { // the commands that did run are harmless to repeat
			return s.pipeline(ctx, script.Eval, commands)
		}
		return replies, err
	})
}

func lacksScript(cmd *redis.Cmd) bool { return redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") }

type evalFunc func(ctx context.Context, c redis.Scripter, keys []string, args ...any) *redis.Cmd

// pipeline returns an error if the round trip failed. An error from Redis itself stays with its command.
func (s *dedupeStore) pipeline(ctx context.Context, eval evalFunc, commands []command) ([]*redis.Cmd, error) {
	pipe, replies := s.client.Pipeline(), make([]*redis.Cmd, len(commands))
	for i, c := range commands {
		replies[i] = eval(ctx, pipe, []string{c.key}, c.args...)
	}
	_, err := pipe.Exec(ctx)
	for _, reply := range replies {
		if reply.Val() == nil && !errors.As(reply.Err(), new(redis.Error)) {
			return nil, cmp.Or(reply.Err(), err, errNoReply)
		}
	}
	return replies, nil
}
