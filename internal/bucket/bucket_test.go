package bucket

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/steady/steady/transport"
)

var epoch = time.Unix(1e9, 0)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func TestLevel(t *testing.T) {
	for name, tt := range map[string]struct {
		change func(*Bucket) // to a bucket of rate 2 and burst 10, which held 4 at second 0
		want   float64       // at second 2
	}{
		"refills":               {func(*Bucket) {}, 8},
		"refund":                {func(b *Bucket) { b.Add(at(1), 1) }, 9},
		"refund stops at burst": {func(b *Bucket) { b.Add(at(1), 100); b.Take(at(1), 10) }, 2},
		"debt":                  {func(b *Bucket) { b.Add(at(1), -20) }, -12},
		"a failed take is free": {func(b *Bucket) { b.Take(at(1), 7) }, 8},
		"new rate from now on":  {func(b *Bucket) { b.SetRate(at(1), 1, 10) }, 7},
		"smaller burst":         {func(b *Bucket) { b.SetRate(at(1), 2, 3) }, 3},
		"larger burst":          {func(b *Bucket) { b.SetRate(at(1), 2, 100) }, 8},
		"full stays full":       {func(b *Bucket) { b.Add(at(1), 4); b.SetRate(at(1), 2, 100) }, 100},
		"time is not run twice": {func(b *Bucket) { b.Take(at(1), 1); b.Take(at(0), 1) }, 6},
	} {
		b := New(2, 10)
		b.Take(at(0), 6)
		if tt.change(&b); b.Level(at(2)) != tt.want {
			t.Errorf("%s: level %v, want %v", name, b.Level(at(2)), tt.want)
		}
	}
}

func TestWaitOfAnEmptyBucket(t *testing.T) {
	for _, tt := range []struct {
		rate, burst, cost float64
		want              time.Duration
	}{
		{2, 10, 0, 0},
		{2, 10, 3, 1500 * time.Millisecond},
		{3, 10, 1, 333_333_334},
		{2, 10, 11, transport.Forever},
		{2, 10, math.Inf(1), transport.Forever},
		{math.SmallestNonzeroFloat64, 1, 1, transport.Forever},
		{0, 1, 1, transport.Forever},
		{math.MaxFloat64, 1, 1, 1},
		{1e-12, 1e-12, 1e-12, time.Second},
	} {
		b := New(tt.rate, tt.burst)
		b.Take(epoch, tt.burst)
		if got := b.Take(epoch, tt.cost); got != tt.want {
			t.Errorf("%+v: got %v", tt, got)
		}
	}
}

func TestFractionsAddUp(t *testing.T) {
	b := New(1, 0.3)
	for i := range 4 {
		if fits := b.Take(epoch, 0.1) == 0; fits != (i < 3) {
			t.Errorf("take %d: fits is %v", i, fits)
		}
	}
}

func TestASleeperGetsTheWholeRateAndNoMore(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		rate := math.Pow(10, 8*random.Float64()-3)
		burst := 1 + 100*random.Float64()
		b, now, spent := New(rate, burst), epoch, 0.0
		for range 500 {
			cost := burst * random.Float64()
			if wait := b.Take(now, cost); wait > 0 {
				if now = now.Add(wait); b.Take(now, cost) != 0 {
					t.Fatalf("rate %v: %v was not long enough for %v", rate, wait, cost)
				}
			}
			spent += cost
		}
		if allowed := rate*now.Sub(epoch).Seconds() + burst; math.Abs(spent/allowed-1) > 1e-6 {
			t.Fatalf("rate %v: spent %v of %v", rate, spent, allowed)
		}
	}
}
