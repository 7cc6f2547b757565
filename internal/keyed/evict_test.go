package keyed

import (
	"runtime"
	"strconv"
	"strings"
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

func TestKeysWithOneHashStayApart(t *testing.T) {
	for evicted := range 3 {
		m := New(3, func(k Key) string { return k.Name }, func(string) bool { return true })
		var keys []Key
		for i, name := range []string{"a", "b", strings.Repeat("c", 100)} {
			key := Key{Name: name}
			key.Credential = -key.hash()
			if keys = append(keys, key); key.hash() != 0 {
				t.Fatal("the keys do not collide")
			}
			if e := m.Acquire(key); i == evicted {
				e.Release()
			}
		}
		m.Acquire(Key{Name: "new"})
		for i, key := range keys {
			if e := m.Find(key); (e == nil) != (i == evicted) || e != nil && e.Value != key.Name {
				t.Errorf("with key %d evicted, key %d gives %+v", evicted, i, e)
			}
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
