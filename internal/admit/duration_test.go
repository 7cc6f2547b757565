package admit

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestReserve(t *testing.T) {
	const s = time.Second
	mine, other := durationKey{endpoint: 1, family: 3, host: 9}, durationKey{endpoint: 2, family: 4, host: 9}
	for _, tt := range []struct {
		name        string
		mine, other []time.Duration
		want        time.Duration // of a budget of 10 s
	}{
		{name: "nothing is known"},
		{name: "the slowest", mine: []time.Duration{s, 3 * s, 2 * s}, want: 3 * s},
		{name: "a watch on the same path", mine: []time.Duration{s, time.Hour, s, time.Hour}, want: s},
		{name: "one answer that was nearly too slow", mine: []time.Duration{2 * s, 2 * s, 9 * s}, want: 6 * s},
		{name: "never quick enough", mine: []time.Duration{20 * s}, want: 5 * s},
		{name: "a slow endpoint beside it", mine: []time.Duration{s, s, s}, other: []time.Duration{8 * s, 8 * s}, want: s},
		{name: "a new endpoint goes by its host", other: []time.Duration{2 * s}, want: 2 * s},
		{name: "but not by its host's watches", other: []time.Duration{time.Hour}},
	} {
		d := durations{}
		for key, samples := range map[durationKey][]time.Duration{mine: tt.mine, other: tt.other} {
			for _, took := range samples {
				d.add(key, took, time.Hour)
			}
		}
		if got := d.reserve(mine, 10*s); got != tt.want {
			t.Errorf("%s: got %v, want %v", tt.name, got, tt.want)
		}
	}
}

func TestAPathWithANameInItGoesByItsFamily(t *testing.T) {
	d := durations{}
	key := func(path string) durationKey { return durationKeyOf(httptest.NewRequest(http.MethodGet, path, nil)) }
	for _, name := range []string{"ant", "bee", "cat"} {
		d.add(key("/repos/"+name), time.Millisecond, time.Hour)
		d.add(key("/search"), 3*time.Second, time.Hour)
	}
	if got := d.reserve(key("/repos/dog"), 10*time.Second); got != time.Millisecond {
		t.Errorf("a reserve of %v", got)
	}
}

func TestDurationsAreBoundedAndForget(t *testing.T) {
	d := durations{}
	for i := range uint64(10 * maxEndpoints) {
		d.add(durationKey{endpoint: i + 1}, time.Minute, time.Hour)
	}
	key := durationKey{endpoint: 1}
	for range keptSamples {
		d.add(key, time.Second, time.Hour)
	}
	if got := d.reserve(key, time.Hour); len(d) > maxEndpoints || got != time.Second {
		t.Errorf("%d endpoints; a reserve of %v", len(d), got)
	}
}

func TestATimeoutOnlyRaisesTheReserve(t *testing.T) {
	const s = time.Second
	key := durationKey{endpoint: 1, family: 2, host: 3}
	for after, want := range map[time.Duration]time.Duration{s: 3 * s, 2 * s: 4 * s, 9 * s: 3 * s} {
		d := durations{}
		d.add(key, 3*s, time.Hour)
		for range keptSamples {
			d.addTimeout(key, after, 10*s)
		}
		if got := d.reserve(key, 10*s); got != want {
			t.Errorf("after timeouts at %v: got %v, want %v", after, got, want)
		}
	}
}

func TestWhatTellsTheLengthOfACall(t *testing.T) {
	const timeout = time.Minute
	d, key, now := durations{}, durationKey{endpoint: 1, family: 2, host: 3}, time.Now()
	if d.addTimeout(key, time.Second, timeout); d.knows(key, timeout, now) {
		t.Error("a timeout does")
	}
	if d.finish(key, time.Second, timeout/2); !d.knows(key, timeout, now) {
		t.Error("a call with another timeout does not")
	}
	if d.begin(key, timeout, now); d.knows(key, timeout, now.Add(3*time.Second)) {
		t.Error("that still does, though a like call has run for far longer")
	}
	if d.finish(key, 40*time.Second, timeout); !d.knows(key, timeout, now.Add(time.Hour)) {
		t.Error("a like call does not")
	}
}

func TestACallIsSureToNeedOnlyWhatItsQuickestLikeDid(t *testing.T) {
	const s = time.Second
	d, key := durations{}, durationKey{endpoint: 1, family: 2, host: 3}
	for _, took := range []time.Duration{45 * s, 4 * s, 9 * s} {
		d.finish(key, took, time.Minute)
	}
	neighbour := durationKey{endpoint: 4, family: 5, host: 3}
	if got := [...]time.Duration{d.least(key, time.Minute), d.least(key, 10*s), d.least(neighbour, time.Minute)}; got != [...]time.Duration{4 * s, 0, 0} {
		t.Errorf("a like call, one with another timeout, and one of another family need %v", got)
	}
}

func TestStreamsAreTimedApartFromQuickCallsWithAnotherTimeout(t *testing.T) {
	const stream, long, short = 18 * time.Second, 20 * time.Second, 5 * time.Second
	d, key := durations{}, durationKey{endpoint: 1, family: 2, host: 3}
	for range enoughSamples {
		d.add(key, stream, long)
	}
	for range keptSamples {
		d.add(key, time.Second, short)
	}
	if got := d.reserve(key, long); got != stream {
		t.Errorf("%v is left for a stream of %v", got, stream)
	}
}
