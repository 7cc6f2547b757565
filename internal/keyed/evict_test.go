package keyed

import (
	"runtime"
	"strconv"
	"sync"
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

func TestAHeldEntryIsNeverOneThatWasEvicted(t *testing.T) {
	m := New(1, func(Key) int { return 0 }, func(int) bool { runtime.Gosched(); return true })
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			for range 20_000 {
				if e := m.Acquire(Key{Name: strconv.Itoa(worker % 2)}); e != nil {
					kept := m.Entries()[0] == e
					if e.Release(); !kept {
						t.Error("the Map dropped an entry that was held")
						return
					}
				}
				runtime.Gosched()
			}
		})
	}
	wg.Wait()
}
