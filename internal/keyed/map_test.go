package keyed

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestAMillionKeysEvictOnlyWhatIsIdleAndUnheld(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	type value struct{ busy bool }
	m := New(64, func(Key) *value { return new(value) }, func(v *value) bool { return !v.busy })
	held, busy := m.Acquire(Key{Name: "held"}), m.Acquire(Key{Name: "busy"})
	busy.Value.busy = true
	busy.Release()
	for i := range 1_000_000 {
		m.Acquire(Key{Name: strconv.Itoa(i)}).Release()
	}
	if len(m.entries) != 64 || m.Acquire(held.Key) != held || m.Acquire(busy.Key) != busy {
		t.Errorf("%d entries, want 64 with the held and the busy one among them", len(m.entries))
	}
}

func TestAMapFullOfBusyValuesTakesNoMore(t *testing.T) {
	m := New(1, func(Key) int { return 0 }, func(int) bool { return false })
	m.Acquire(Key{Name: "a"}).Release()
	if m.Acquire(Key{Name: "a", Scope: "b"}) != nil {
		t.Error("it made a second entry")
	}
}

func TestLongNamesStayShortAndDistinct(t *testing.T) {
	long := "a" + strings.Repeat("é", 1<<16)
	a, b := Shorten(long+"a"), Shorten(long+"b")
	if a == b || len(a) > maxName || !utf8.ValidString(a) || Shorten(a) != a {
		t.Errorf("shortened to %q and %q", a, b)
	}
}
