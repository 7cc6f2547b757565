package retry

import (
	"net/http"

	"github.com/steady/steady/internal/endpoint"
)

const (
	// bins is how many balances each kind of trait has.
	bins = 64
	// A success earns one unit and a failure costs five, so a balance is positive while its calls need
	// fewer retries than the default ratio gives them.
	failureCost = 5
	// mostBalance bounds the memory of a balance to ten failures.
	mostBalance = 10 * failureCost
)

// balances tells the calls that are draining a host's budget from those that only share it. Each trait of
// a call is hashed to a bin, as in Stochastic Fair Blue, so any number of endpoints and tenants fit in a
// fixed size. A healthy call loses out only if every bin of its own is shared with failing calls.
type balances [endpoint.Kinds][bins]int8

func (b *balances) of(trait endpoint.Trait) *int8 { return &b[trait.Kind()][trait.Bin(bins)] }

func (b *balances) record(traits *endpoint.Traits, failed bool) {
	change := int8(1)
	if failed {
		change = -failureCost
	}
	for _, trait := range traits {
		balance := b.of(trait)
		*balance = min(max(*balance+change, -mostBalance), mostBalance)
	}
}

// inCredit reports whether a call belongs to any group that mostly succeeds.
func (b *balances) inCredit(traits *endpoint.Traits) bool {
	for _, trait := range traits {
		if *b.of(trait) > 0 {
			return true
		}
	}
	return false
}

// note adds an attempt to the balances, which a host has only while its budget runs low.
func (h *host) note(req *http.Request, failed bool) {
	b := h.balances.Load()
	if b == nil {
		return
	}
	traits := endpoint.TraitsOf(req)
	h.mu.Lock()
	defer h.mu.Unlock()
	if b.record(&traits, failed); h.drawn == 0 {
		h.balances.Store(nil)
	}
}

// withdrawFor is withdraw for the default budget, which a call in credit may overdraw by as much as the
// floor. The next earnings repay that debt, so it is the failing calls that go without.
func (h *host) withdrawFor(req *http.Request, budget *Budget) bool {
	granted := h.withdraw(budget)
	h.mu.Lock()
	defer h.mu.Unlock()
	b := h.balances.Load()
	if b == nil && 2*h.drawn >= float64(budget.Floor) {
		h.balances.Store(new(balances))
	}
	if granted || b == nil || h.earned-1 < -float64(budget.Floor) {
		return granted
	}
	traits := endpoint.TraitsOf(req)
	if granted = b.inCredit(&traits); granted {
		h.earned--
	}
	return granted
}
