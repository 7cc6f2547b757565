package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed" // the scripts
	"fmt"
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
	// countInterval is how often a process signs the roll of replicas, with a claim that it makes anyway.
	countInterval = time.Second
	// receiptMargin is how long a receipt outlasts the timeout, after which go-redis repeats nothing.
	receiptMargin = time.Second
)

// limitStore keeps all its keys in one cluster slot, so that one script can read a bucket and a pause.
type limitStore struct {
	conn      conn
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
	return &limitStore{
		conn: c, stem: c.prefix + "{" + c.prefix + "limiter}:", replica: rand.Text()[:16], started: time.Now(),
		receiptMS: c.timeout.Milliseconds() + receiptMargin.Milliseconds(),
	}
}

func (l *limitStore) Take(ctx context.Context, claim limiter.Claim) (limiter.Grant, error) {
	keys := []string{l.receiptKey(), l.key("pause:", claim.Caller), l.key("bucket:", claim.Key), l.stem + "replicas"}
	args := []any{l.receiptMS, claim.Rate, claim.Burst, claim.Cost, claim.Extra, claim.MaxWait.Microseconds()}
	if l.countIsDue() {
		args = append(args, l.replica)
	}
	reply, err := l.run(ctx, limitTake, keys, args...)
	if err != nil {
		return limiter.Grant{}, err
	}
	grant, ok := parseGrant(reply)
	if !ok { // the script returns a receipt as it finds it
		return limiter.Grant{}, fmt.Errorf("%w: %q is corrupt", limiter.ErrBadRecord, keys[0])
	}
	return grant, nil
}

func (l *limitStore) Pause(ctx context.Context, caller string, d time.Duration) error {
	if d < time.Microsecond {
		return nil
	}
	_, err := l.run(ctx, limitPause, []string{l.receiptKey(), l.key("pause:", caller)}, l.receiptMS, d.Microseconds())
	return err
}

func (l *limitStore) key(kind, name string) string { return l.stem + kind + keyed.Shorten(name) }

// receiptKey names one decision, so that a script which runs again finds that it has been made.
func (l *limitStore) receiptKey() string {
	return l.stem + "receipt:" + l.replica + ":" + strconv.FormatUint(l.receipts.Add(1), 10)
}

func (l *limitStore) countIsDue() bool {
	due, now := l.nextCount.Load(), time.Since(l.started)
	return int64(now) >= due && l.nextCount.CompareAndSwap(due, int64(now+countInterval))
}

func (l *limitStore) run(ctx context.Context, script *redis.Script, keys []string, args ...any) (string, error) {
	reply, err := l.conn.run(ctx, script, keys, args...).Text()
	if err == nil {
		return reply, nil
	}
	if detail, bad := strings.CutPrefix(err.Error(), "BADRECORD "); bad {
		place, problem, _ := strings.Cut(detail, " ")
		if i, _ := strconv.Atoi(place); i >= 1 && i <= len(keys) {
			return "", fmt.Errorf("%w: %q %s", limiter.ErrBadRecord, keys[i-1], problem)
		}
	}
	return "", err
}

// parseGrant reads "1 units level pause replicas".
func parseGrant(reply string) (grant limiter.Grant, ok bool) {
	numbers, ok := strings.CutPrefix(reply, "1 ")
	var fields [4]float64
	for i := range fields {
		var field string
		field, numbers, _ = strings.Cut(numbers, " ")
		n, err := strconv.ParseFloat(field, 64)
		fields[i], ok = n, ok && err == nil
	}
	return limiter.Grant{
		Units: fields[0], Level: fields[1], Pause: time.Duration(fields[2]) * time.Microsecond, Replicas: int(fields[3]),
	}, ok && numbers == ""
}
