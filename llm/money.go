package llm

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/steady/steady/internal/llmwire"
)

// Money is a whole number of billionths of a dollar, or of whichever currency all your prices are in.
type Money int64

// Dollar is the unit of currency.
const Dollar Money = 1e9

// Dollars returns the Money nearest to amount, so that a price can be written as its provider gives
// it: Dollars(0.075). An amount that Money cannot hold gives -1, which [Config.Validate] rejects.
func Dollars(amount float64) Money {
	if scaled := math.Round(amount * float64(Dollar)); math.Abs(scaled) < math.MaxInt64 {
		return Money(scaled)
	}
	return -1
}

// String gives every digit, and at least two decimals: "$12.50", "$0.000075".
func (m Money) String() string {
	sign, size := "", uint64(m)
	if m < 0 {
		sign, size = "-", -size
	}
	decimals := fmt.Sprintf("%09d", size%uint64(Dollar))
	return fmt.Sprintf("%s$%d.%s%s", sign, size/uint64(Dollar), decimals[:2], strings.TrimRight(decimals[2:], "0"))
}

// Price is what a million tokens of one model cost. The zero Price says that the model is free.
type Price struct {
	// Input and Output price the prompt and what is generated.
	Input, Output Money
	// Cached prices input that is read from the provider's cache. Zero means Input.
	Cached Money
	// CacheWrite prices input that is written to the cache. Zero means Input.
	CacheWrite Money
	// CacheWriteHour prices what Anthropic keeps in its cache for an hour. Zero means CacheWrite.
	CacheWriteHour Money
	// CacheWrite12Hours prices what OpenAI keeps in its cache for 12 hours. Zero means CacheWrite.
	CacheWrite12Hours Money
	// Reasoning prices the output that was thinking. Zero means Output.
	Reasoning Money

	// Long replaces this price for the whole of a call whose prompt has more than LongAbove tokens.
	// Nil means one price for every length.
	Long      *Price
	LongAbove int64
}

// clone copies the chain of Long, which [Price.check] has found to end.
func (p Price) clone() Price {
	if p.Long != nil {
		long := p.Long.clone()
		p.Long = &long
	}
	return p
}

func (p Price) of(u llmwire.Usage) (cost exact) {
	for p.Long != nil && u.Input > p.LongAbove {
		p = *p.Long
	}
	write := cmp.Or(p.CacheWrite, p.Input)
	cost.charge(u.Input-u.Cached-u.CacheWrite, p.Input)
	cost.charge(u.Cached, cmp.Or(p.Cached, p.Input))
	cost.charge(u.CacheWrite-u.CacheWriteHour-u.CacheWrite12h, write)
	cost.charge(u.CacheWrite12h, cmp.Or(p.CacheWrite12Hours, write))
	cost.charge(u.CacheWriteHour, cmp.Or(p.CacheWriteHour, write))
	cost.charge(u.Output-u.Reasoning, p.Output)
	cost.charge(u.Reasoning, cmp.Or(p.Reasoning, p.Output))
	return cost
}

const tokensPerPrice = 1_000_000

// exact is a sum in millionths of a Money, in 128 bits. One token at any Price is a whole number of
// those, so nothing is rounded until a sum is shown.
type exact struct{ high, low uint64 }

func (e *exact) charge(tokens int64, price Money) {
	high, low := bits.Mul64(uint64(tokens), uint64(price))
	e.add(exact{high, low})
}

func (e *exact) add(more exact) {
	var carry uint64
	e.low, carry = bits.Add64(e.low, more.low, 0)
	e.high += more.high + carry
}

// money rounds up, so that nothing with a price shows as free.
func (e exact) money() Money {
	e.add(exact{low: tokensPerPrice - 1})
	if e.high >= tokensPerPrice/2 {
		return math.MaxInt64
	}
	whole, _ := bits.Div64(e.high, e.low, tokensPerPrice)
	return Money(whole)
}
