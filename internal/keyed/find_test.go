package keyed

import "testing"

func TestFindHoldsButNeverMakes(t *testing.T) {
	m := New(1, func(Key) int { return 0 }, func(int) bool { return true })
	key := Key{Name: "a"}
	if m.Find(key) != nil || len(m.Entries()) != 0 {
		t.Fatal("Find made an entry")
	}
	m.Acquire(key).Release()
	if m.Find(key) == nil || m.Acquire(Key{Name: "b"}) != nil {
		t.Error("the entry was not found and held")
	}
}

func TestAcquireHostIgnoresCaseButNotScope(t *testing.T) {
	m := New(0, func(Key) int { return 0 }, func(int) bool { return true })
	e := m.AcquireHost("API.test", "")
	if e.Key.Name != "api.test" || m.AcquireHost("api.test", "") != e || m.AcquireHost("Api.Test", "") != e {
		t.Error("one host has several entries")
	}
	if m.AcquireHost("api.test", "other") == e {
		t.Error("two scopes share an entry")
	}
}
