package settings

import (
	"fmt"
	"slices"

	"github.com/steady/steady/pool"
)

// maxReordered bounds the waiting calls that a reload puts in a new order. The time that takes grows with the
// square of their number, and nothing is sent meanwhile.
const maxReordered = 5000

// checkFixed reports each field that differs between two plans of the running stack, and may not.
func (s *stack) checkFixed(ps *problems, at path, was, now *plan) {
	refuseIf := func(changed bool, field path, while string) {
		if changed {
			ps.add(field, "cannot change while "+while+": restart, or rename the stack to start it afresh")
		}
	}
	wasForModels, isForModels := was.section.isForModels(), now.section.isForModels()
	refuseIf(wasForModels != isForModels, at.key("llm"), "the stack runs")

	// A pool's queue and the limits on tokens have no setters for these.
	keepsModels := wasForModels && isForModels
	keepsPool := slices.ContainsFunc(now.pools, func(cfg pool.Config) bool { return was.poolAt(cfg.BaseURL) >= 0 })
	refuseIf((keepsModels || keepsPool) && differ(was.section.Queue.MaxLength, now.section.Queue.MaxLength),
		at.key("queue").key("max_length"), "a stack with a pool or an llm section runs")
	refuseIf(keepsModels && was.Adaptive.Disabled != now.Adaptive.Disabled,
		at.key("adaptive").key("enabled"), "a stack with an llm section runs")

	// What has been spent is counted by the days of the old zone.
	refuseIf(keepsModels && differ(was.section.LLM.Budgets.TimeZone, now.section.LLM.Budgets.TimeZone),
		at.key("llm").key("budgets").key("time_zone"), "the stack runs")

	if was.ArrivalOrder != now.ArrivalOrder && s.waiting() > maxReordered {
		ps.add(at.key("queue").key("arrival_order"), fmt.Sprintf("cannot change while over %d calls are waiting: reload when there are fewer", maxReordered))
	}
}

func (s *stack) waiting() (calls int) {
	for _, state := range s.running.Snapshot() {
		calls += state.Queued
	}
	return calls
}
