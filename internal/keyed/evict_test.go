package keyed

import (
	"strconv"
	"testing"
)

func TestARunOfBusyKeysDoesNotHideTheIdleOnes(t *testing.T) {
	const size, busy = 1000, 200
	m := New(size, func(Key) int { return 0 }, func(int) bool { return true })
	for i := range 10 * size {
		e := m.Acquire(Key{Name: strconv.Itoa(i)})
		if e == nil {
			t.Fatalf("no room for key %d", i)
		}
		if i >= busy {
			e.Release()
		}
	}
}
