package llm

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
)

// leastLikely is far under any real price for a million tokens, and far over any that is written without Dollars.
const leastLikely = Dollar / 10_000

// warnOfSlips logs the first amount such as Price{Input: 3}, which is three billionths of a dollar. Validate
// cannot refuse it: it has always been valid, and New would panic in a program that used to run.
func warnOfSlips(prices map[string]Price, maxSpend Money) {
	slips := map[string]Money{}
	isSlip := func(m Money) bool { return m > 0 && m < leastLikely }
	if isSlip(maxSpend) {
		slips["MaxSpend"] = maxSpend
	}
	for model, p := range prices {
		if isSlip(p.Input) {
			slips[fmt.Sprintf("Prices[%q].Input", model)] = p.Input
		} else if isSlip(p.Output) {
			slips[fmt.Sprintf("Prices[%q].Output", model)] = p.Output
		}
	}
	if len(slips) > 0 {
		field := slices.Min(slices.Collect(maps.Keys(slips)))
		m := slips[field]
		slog.Warn(fmt.Sprintf("steady: llm.Config.%s is %v; for $%d, write llm.Dollars(%[3]d)", field, m, int64(m)))
	}
}
