package testkit

import (
	"runtime/debug"
	"slices"
	"testing"
)

// SkipUnderRace is for a test that counts allocations, which the race detector adds at random by emptying pools.
func SkipUnderRace(t *testing.T) {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("counts allocations")
	}
}
