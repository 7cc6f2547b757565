// Package spend is the contract between the tenants' budgets of package llm and a store through which
// processes share them. redisstore.NewBudget is such a store. Import this package only to write another.
//
// A tenant has a record for each day or month. Each process writes its own running totals there, and
// reads the sum of the others'. An update that is repeated, late or lost therefore does no harm, and
// the next one makes up for an outage.
package spend

import (
	"context"
	"errors"
	"time"
)

// ErrBadRecord is wrapped by the error of a [Store] that works, but cannot read one record. That
// tenant's calls are refused, and no other's.
var ErrBadRecord = errors.New("the budget's record cannot be read")

// Store keeps the records. It must be safe for concurrent use, and return soon even when it cannot be reached.
type Store interface {
	// Update does the following as one atomic step:
	//
	//  1. It forgets the reservations whose lease has run out.
	//  2. If the record has a higher Seq from this writer, it stops.
	//  3. It grants as much of Want as fits under Limit, beside all that is spent and reserved.
	//  4. It replaces the writer's totals with Spent, and with Reserved plus the grant.
	Update(ctx context.Context, u Update) (Balance, error)
}

// Update is one writer's totals for one record. Amounts are in billionths of a dollar, from 0 to 2^61.
type Update struct {
	// Tenant and Period name the record. A period is written "2026-12-31" or "2026-12".
	Tenant, Period string
	// Keep is how long the record is needed.
	Keep time.Duration

	// Writer is a random name of letters and digits. Seq rises with each of its updates.
	Writer string
	Seq    int64
	// Spent is all that the writer has spent in the period.
	Spent int64
	// Reserved is held for the writer's calls in flight. It lapses after Lease with no update.
	Reserved int64
	Lease    time.Duration

	// Want is what the writer asks to reserve for new calls. Limit is the tenant's budget.
	Want, Limit int64
}

// Balance is the answer to an [Update].
type Balance struct {
	// Spent and Reserved are the sums over all other writers.
	Spent, Reserved int64
	// Granted is the part of Want that was reserved.
	Granted int64
}
