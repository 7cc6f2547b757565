package quotasim

import "testing"

// expectUsually judges a world that misses by the majority of five plays. A seed fixes the server, but not the
// jitter of retries or the order of goroutines, and a limit learned from refusals has a rare bad run.
func expectUsually(t *testing.T, w *world, met func(outcome) bool) {
	t.Helper()
	var misses []outcome
	for plays := 0; plays < 5 && (plays == 0 || len(misses) > 0); plays++ {
		if o := w.play(t); !met(o) {
			misses = append(misses, o)
		}
	}
	if len(misses) >= 3 {
		t.Errorf("%v: %v", misses, w)
	}
}

// TestWorlds plays a small world of each kind, against the bars that docs/adaptive.md states.
func TestWorlds(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			expectUsually(t, k.draw(1, 8, 24), k.isMetBy)
		})
	}
}

func TestThousandsOfCallsASecondWithNoHeaders(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	w := &world{
		seed: 1, voice: bare, replicas: 1, trip: 0.002, work: 0.02, length: 10,
		routes: []route{{name: "orders", plan: plan{rate: 3000, span: 1}, workers: 200}},
	}
	expectUsually(t, w, func(o outcome) bool { return o.goodput >= 0.9 && o.refused <= 0.04 })
}

// After each stated pause, every replica thinks that the whole bucket is its to spend.
func TestReplicasDoNotStampedeAShallowBucket(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	w := &world{
		seed: 1, replicas: 4, trip: 0.004, work: 0.05, length: 30, deadline: 3,
		routes: []route{{name: "orders", plan: plan{rate: 150, span: 1}, offered: steadily(450)}},
	}
	for _, w.voice = range []voice{bucketVoices[0], eitherVoices[4]} {
		expectUsually(t, w, func(o outcome) bool { return o.goodput >= 0.9 && o.refused <= 0.03 })
	}
}

// While a bucket is nearly full its refill overflows, which can pass for what strangers spend. A client
// that believed in them would leave them a reserve.
func TestALoneClientSpendsADeepBucketWhole(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for seed := range uint64(12) {
		w := &world{
			seed: seed, voice: bucketVoices[2], replicas: 1, trip: 0.01, work: 0.3, length: 12, deadline: 1,
			routes: []route{{name: "orders", plan: plan{rate: 100, span: 60}, offered: func(now seconds) float64 {
				if now < 4 {
					return 40
				}
				return 1000
			}}},
		}
		expectUsually(t, w, func(o outcome) bool { return o.goodput >= 0.99 })
	}
}
