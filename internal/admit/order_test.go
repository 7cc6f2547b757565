package admit

import (
	"cmp"
	"strings"
	"testing"
	"time"
)

// call is a waiter in a table. Its name is one letter, and its tenant is that letter in lower case, unless set.
type call struct {
	name, tenant string
	priority     int
	retry        bool
	cost, weight float64
}

// fixture is an order and a clock.
type fixture struct {
	order
	now   time.Time
	names map[*entry]string
}

const maxWait = 10 * time.Second

func newFixture(byArrival bool) *fixture {
	return &fixture{order: order{byArrival: byArrival}, now: time.Unix(1, 0), names: map[*entry]string{}}
}

func (f *fixture) arrive(c call) *entry {
	e := &entry{
		priority: c.priority, retry: c.retry, tenant: c.tenant, weight: cmp.Or(c.weight, 1), work: cmp.Or(c.cost, 1),
		costs: []float64{cmp.Or(c.cost, 1)}, arrival: arrivals.Add(1), arrived: f.now, maxWait: maxWait,
	}
	f.names[e] = c.name
	f.add(e)
	return e
}

func (f *fixture) serve(n int) (names string) {
	for ; n > 0 && f.length > 0; n-- {
		e := f.first()
		names += f.names[e]
		f.remove(e, served, f.now)
	}
	return names
}

// tenants makes a call for each letter, whose tenant is the letter.
func tenants(letters string, with func(*call)) (calls []call) {
	for letter := range strings.SplitSeq(letters, "") {
		c := call{name: letter, tenant: letter}
		if with != nil {
			with(&c)
		}
		calls = append(calls, c)
	}
	return calls
}

func TestOrder(t *testing.T) {
	for _, tt := range []struct {
		name      string
		calls     []call
		byArrival bool
		want      string
	}{
		{name: "arrival", calls: []call{{name: "a"}, {name: "b", cost: 9}, {name: "c"}}, want: "abc"},
		{name: "priority, then retries", want: "ecbad", calls: []call{
			{name: "a"}, {name: "b", retry: true}, {name: "c", priority: 1}, {name: "d", priority: -1, retry: true}, {name: "e", priority: 127, tenant: "x"},
		}},
		{name: "tenants take turns", calls: tenants("aaaabbc", nil), want: "abcabaa"},
		{name: "a tenant's retries jump only its own calls", want: "aqbc", calls: []call{
			{name: "a", retry: true}, {name: "b", retry: true}, {name: "c", retry: true}, {name: "q", tenant: "quiet"},
		}},
		{name: "shares are by cost", want: "bbabbbabb", calls: tenants("aabbbbbbb", func(c *call) {
			if c.name == "a" {
				c.cost = 3
			}
		})},
		{name: "and by weight", want: "babbabaa", calls: tenants("aaaabbbb", func(c *call) {
			if c.name == "b" {
				c.weight = 2
			}
		})},
		{name: "arrival order ignores tenants", calls: tenants("aaaabbc", nil), byArrival: true, want: "aaaabbc"},
	} {
		f := newFixture(tt.byArrival)
		for _, c := range tt.calls {
			f.arrive(c)
		}
		if got := f.serve(100); got != tt.want || len(f.levels) != 0 {
			t.Errorf("%s: got %s, want %s", tt.name, got, tt.want)
		}
	}
}

// overloaded returns an order whose oldest waiter has just expired, and which still holds the stale a, b and c.
func overloaded(byArrival bool) *fixture {
	f := newFixture(byArrival)
	first := f.arrive(call{name: "w"})
	f.now = f.now.Add(maxWait)
	oldest := f.arrive(call{name: "x"})
	f.remove(first, expired, f.now)
	for _, name := range []string{"a", "b", "c"} {
		f.arrive(call{name: name})
	}
	f.now = f.now.Add(maxWait)
	f.remove(oldest, expired, f.now)
	return f
}

func TestUnderLastingOverloadTheNewestGoesFirstIfItIsFresh(t *testing.T) {
	for byArrival, want := range map[bool]string{false: "aedbc", true: "abcde"} {
		f := overloaded(byArrival)
		f.arrive(call{name: "d"})
		f.arrive(call{name: "e"})
		if got := f.serve(100); got != want {
			t.Errorf("by arrival %v: got %s, want %s", byArrival, got, want)
		}
	}
}

func TestOneWaitsWorthOfExpiriesDoesNotReverseTheOrder(t *testing.T) {
	f := newFixture(false)
	doomed := []*entry{f.arrive(call{name: "w"}), f.arrive(call{name: "x"})}
	f.arrive(call{name: "a"})
	f.now = f.now.Add(maxWait)
	for _, e := range doomed {
		f.remove(e, expired, f.now)
	}
	f.arrive(call{name: "b"})
	f.arrive(call{name: "c"})
	if got := f.serve(100); got != "abc" {
		t.Errorf("got %s", got)
	}
}

func TestAHastyCallThatExpiresDoesNotReverseTheOrder(t *testing.T) {
	f := newFixture(false)
	f.arrive(call{name: "a"})
	hasty := f.arrive(call{name: "x"})
	f.now = f.now.Add(time.Second)
	f.remove(hasty, expired, f.now)
	f.arrive(call{name: "b"})
	f.arrive(call{name: "c"})
	if got := f.serve(100); got != "abc" {
		t.Errorf("got %s", got)
	}
}

func TestArrivalOrderReturnsUnlessArrivalsOutrunSends(t *testing.T) {
	for arrivals, wantLasting := range map[int]bool{1: false, 2: true} {
		f := overloaded(false)
		f.now = f.now.Add(maxWait / 2)
		for range 30 {
			for range arrivals {
				f.arrive(call{name: "n"})
			}
			f.serve(1)
		}
		if got := f.first().flow.overload.isLasting(f.now); got != wantLasting {
			t.Errorf("%d arrivals for each send: lasting is %v", arrivals, got)
		}
	}
}

func TestArrivalOrderReturnsEarlyWhenSendsOutrunArrivals(t *testing.T) {
	for _, c := range []struct {
		sends, every int
		wantLasting  bool
	}{{1, 1, true}, {2, 1, false}, {50, 60, true}} {
		f := overloaded(false)
		for range 200 {
			f.arrive(call{name: "n"})
		}
		for i := range 120 {
			f.now = f.now.Add(maxWait / 600)
			if f.arrive(call{name: "n"}); i%c.every == 0 {
				f.serve(c.sends)
			}
		}
		if got := f.first().flow.overload.isLasting(f.now); got != c.wantLasting {
			t.Errorf("%d sends for every %d arrivals: lasting is %v", c.sends, c.every, got)
		}
	}
}

func TestAWaiterThatChangesClassKeepsItsPlace(t *testing.T) {
	from, to := newFixture(false), newFixture(false)
	var movers []*entry
	for _, name := range []string{"a", "b", "c"} {
		movers = append(movers, from.arrive(call{name: name}))
	}
	to.arrive(call{name: "d"})
	for _, i := range []int{1, 2, 0} {
		from.remove(movers[i], left, from.now)
		to.names[movers[i]] = from.names[movers[i]]
		to.add(movers[i])
	}
	if got := to.serve(100); got != "abcd" {
		t.Errorf("got %s", got)
	}
}
