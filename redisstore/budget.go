package redisstore

import (
	"context"
	"crypto/sha256"
	_ "embed" // the script
	"encoding/hex"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/llm/spend"
)

var (
	//go:embed budget.lua
	budgetLua    string
	budgetUpdate = redis.NewScript(budgetLua)
)

// NewBudget returns a store for the tenants' budgets of package llm. It keeps each tenant's day or
// month in two hashes, under the prefix, "budget:" and a hash of the tenant's name. It makes no call
// to Redis. It panics if client is nil or cfg is not valid.
//
// If Redis loses a record, what exited processes spent is forgotten, so turn persistence on and eviction off.
func NewBudget(client redis.UniversalClient, cfg Config) spend.Store {
	return &budgetStore{newConn(client, cfg)}
}

type budgetStore struct{ conn }

func (s *budgetStore) Update(ctx context.Context, u spend.Update) (spend.Balance, error) {
	tenant := sha256.Sum256([]byte(u.Tenant))
	key := s.prefix + "budget:{" + hex.EncodeToString(tenant[:16]) + "}:" + u.Period
	reply, err := roundTrip(ctx, s.timeout, func(ctx context.Context) ([]int64, error) {
		return budgetUpdate.Run(ctx, s.client, []string{key, key + ":reserved"},
			u.Writer, u.Seq, u.Spent, u.Reserved, u.Want, u.Limit, u.Lease.Milliseconds(), u.Keep.Milliseconds()).Int64Slice()
	})
	switch {
	case redis.HasErrorPrefix(err, "BADRECORD"), redis.HasErrorPrefix(err, "WRONGTYPE"):
		return spend.Balance{}, fmt.Errorf("%w: %s: %w", spend.ErrBadRecord, key, err)
	case err != nil:
		return spend.Balance{}, err
	}
	return spend.Balance{Spent: reply[0], Reserved: reply[1], Granted: reply[2]}, nil
}
