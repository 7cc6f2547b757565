package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // the scripts
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/limiter"
)

var (
	//go:embed limit_records.lua
	limitRecordsLua string
	//go:embed limit_take.lua
	limitTakeLua string
	//go:embed limit_pause.lua
	limitPauseLua string

	limitTake  = redis.NewScript(limitRecordsLua + limitTakeLua)
	limitPause = redis.NewScript(limitRecordsLua + limitPauseLua)
)

const (
	// countInterval is how often a process adds itself to the set of live replicas, along with a claim
	// that it makes anyway.
	countInterval = time.Second
	// receiptMargin is how long a receipt outlasts the timeout, after which go-redis repeats nothing.
	receiptMargin = time.Second
)

// limitStore keeps all its keys in one cluster slot, so that one script can read buckets and pauses.
type limitStore struct {
	conn      conn
	batcher   *batcher[limiter.Claim, claimResult]
	stem      string // of every key
	replica   string
	receiptMS int64
	receipts  atomic.Uint64
	started   time.Time
	nextCount atomic.Int64 // since started
}

// NewLimiter returns a store for limiter.Config.Store. It holds one limit, so each limit needs a
// prefix of its own. It makes no call to Redis. It panics with the error of [Config.Validate].
func NewLimiter(client redis.UniversalClient, cfg Config) limiter.Store {
	return newLimitStore(client, cfg)
}

func newLimitStore(client redis.UniversalClient, cfg Config) *limitStore {
	c := newConn(client, cfg)
	l := &limitStore{
		conn: c, stem: c.prefix + "{" + c.prefix + "limiter}:", replica: rand.Text()[:16], started: time.Now(),
		receiptMS: c.timeout.Milliseconds() + receiptMargin.Milliseconds(),
	}
	l.batcher = newBatcher(c.timeout, l.takeAll)
	return l
}

func (l *limitStore) Take(ctx context.Context, claim limiter.Claim) (limiter.Grant, error) {
	v, err := l.batcher.do(ctx, claim, 0)
	return v.grant, cmp.Or(err, v.err)
}

// claimResult is the answer to one claim in a batch.
type claimResult struct {
	grant limiter.Grant
	err   error
}

// takeAll decides claims in one script, whose comment has the layout of its arguments and its reply.
func (l *limitStore) takeAll(ctx context.Context, claims []limiter.Claim) ([]claimResult, error) {
	keys := append(make([]string, 0, 2*len(claims)+2), l.receiptKey())
	packed := make([]byte, 0, 5*floatSize*len(claims))
	for _, c := range claims {
		keys = append(keys, l.key("pause:", c.Caller), l.key("bucket:", c.Key))
		for _, n := range [...]float64{c.Rate, c.Burst, c.Cost, c.Extra, float64(c.MaxWait.Microseconds())} {
			packed = binary.BigEndian.AppendUint64(packed, math.Float64bits(n))
		}
	}
	args := []any{l.receiptMS, packed}
	if l.countIsDue() {
		keys, args = append(keys, l.stem+"replicas"), append(args, l.replica)
	}
	reply, err := limitTake.Run(ctx, l.conn.client, keys, args...).Text()
	if err != nil {
		return nil, err
	}
	results, ok := parseResults(reply, keys)
	if !ok || len(results) != len(claims) { // the script returns a receipt as it finds it
		return nil, badRecord(keys[0], "is corrupt")
	}
	return results, nil
}

func (l *limitStore) Pause(ctx context.Context, caller string, d time.Duration) error {
	if d < time.Microsecond {
		return nil
	}
	key := l.key("pause:", caller)
	problem, err := l.conn.run(ctx, limitPause, []string{l.receiptKey(), key}, l.receiptMS, d.Microseconds())
	if problem != "" {
		return badRecord(key, problem)
	}
	return err
}

func (l *limitStore) key(kind, name string) string { return l.stem + kind + keyed.Shorten(name) }

// receiptKey names one run of a script, so that a second run finds that there has been a first.
func (l *limitStore) receiptKey() string {
	return l.stem + "receipt:" + l.replica + ":" + strconv.FormatUint(l.receipts.Add(1), 10)
}

func (l *limitStore) countIsDue() bool {
	due, now := l.nextCount.Load(), time.Since(l.started)
	return int64(now) >= due && l.nextCount.CompareAndSwap(due, int64(now+countInterval))
}

func badRecord(key, problem string) error {
	return fmt.Errorf("%w: %q %s", limiter.ErrBadRecord, key, problem)
}

const (
	floatSize  = 8
	resultHead = 4*floatSize + 2
)

func parseResults(reply string, keys []string) (results []claimResult, ok bool) {
	results = make([]claimResult, 0, len(keys)/2)
	for len(reply) > resultHead {
		head := []byte(reply[:resultHead])
		number := func(i int) float64 { return math.Float64frombits(binary.BigEndian.Uint64(head[i*floatSize:])) }
		place := int(binary.BigEndian.Uint16(head[4*floatSize:]))
		var problem string
		if problem, reply, ok = strings.Cut(reply[resultHead:], "\x00"); !ok || place > len(keys) {
			return nil, false
		}
		if place > 0 {
			results = append(results, claimResult{err: badRecord(keys[place-1], problem)})
			continue
		}
		results = append(results, claimResult{grant: limiter.Grant{
			Units: number(0), Level: number(1), Pause: time.Duration(number(2)) * time.Microsecond, Replicas: int(number(3)),
		}})
	}
	return results, reply == ""
}
