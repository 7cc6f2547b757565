package quotasim

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
)

// kind is a sort of trouble, and the bars that every world of that sort must meet.
type kind struct {
	name, title                string
	shape                      func(d dice, w *world, r *route)
	stated                     bool // the headers state the limit
	goodput, refused, fairness float64
}

var kinds = []kind{
	{name: "spike", title: "A spike that fits only if calls queue", stated: true, shape: spike, goodput: 0.99, refused: 0.005},
	{name: "overload", title: "Lasting overload", stated: true, shape: overload, goodput: 0.95, refused: 0.005},
	{name: "batch", title: "Workers with no deadline", stated: true, shape: batch, goodput: 0.95, refused: 0.005},
	{name: "cut", title: "The quota falls and comes back", stated: true, shape: cut, goodput: 0.95, refused: 0.005},
	{name: "replicas", title: "2 to 12 replicas", stated: true, shape: replicas, goodput: 0.9, refused: 0.1, fairness: 0.5},
	{name: "neighbours", title: "One endpoint is spent, another is not", stated: true, shape: neighbours, goodput: 0.95, refused: 0.005},
	{name: "silent-overload", title: "Lasting overload", shape: overload, goodput: 0.95, refused: 0.04},
	{name: "silent-batch", title: "Workers with no deadline", shape: batch, goodput: 0.95, refused: 0.04},
	{name: "silent-cut", title: "The quota falls and comes back", shape: cut, goodput: 0.9, refused: 0.04},
	{name: "silent-replicas", title: "2 to 12 replicas", shape: replicas, goodput: 0.95, refused: 0.2, fairness: 0.5},
	{name: "silent-neighbours", title: "One endpoint is spent, another is not", shape: neighbours, goodput: 0.9, refused: 0.04},
	{name: "chance-quota", title: "Lasting overload, and 0.5% to 5% refused at random", shape: chanceAndQuota, goodput: 0.8, refused: 0.15},
	{name: "chance", title: "No quota, but 0.5% to 5% refused at random", shape: chance, goodput: 0.95},
}

type dice struct{ *rand.Rand }

// between is as likely to fall in one octave as in another.
func (d dice) between(least, most float64) float64 { return least * math.Pow(most/least, d.Float64()) }

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

// draw returns the world of a seed, with a quota of up to fastest calls a second.
func (k *kind) draw(seed uint64, slowest, fastest float64) *world {
	name := fnv.New64()
	name.Write([]byte(k.name))
	d := dice{rand.New(rand.NewPCG(seed, name.Sum64()))}
	w := &world{
		seed: seed, replicas: 1, skew: 600 * (d.Float64() - 0.5), routes: []route{{name: "orders"}},
		trip: d.between(0.002, 0.04), work: d.between(0.02, 1.5), deadline: pick(d, 10.0, 15, 30),
	}
	p := &w.routes[0].plan
	p.rate, p.phase = math.Round(d.between(slowest, fastest)), d.Float64()
	if p.rate > 40 { // the runtime is slow to simulate a long queue's timers
		w.deadline = 10
	}
	// Long enough for a slow quota to be learned, and short enough for a fast one to be simulated.
	w.length = math.Round(min(600, 1200/math.Pow(p.rate, 0.45)))

	w.voice = pick(d, silentVoices...)
	p.window = k.stated && d.IntN(2) == 0
	switch {
	case p.window:
		w.voice, p.span = pick(d, slices.Concat(windowVoices, eitherVoices)...), pick(d, 1.0, 5, 10, 30, 60)
	case k.stated:
		w.voice, p.span = pick(d, slices.Concat(bucketVoices, bucketVoices, eitherVoices)...), pick(d, 1.0, 3, 10, 60)
	default:
		p.span = pick(d, 1.0, 2, 3, 10)
	}
	if p.span > w.length/3 {
		p.span = 10
	}
	if w.voice.name == shopify.name {
		p.span = 20
	}
	k.shape(d, w, &w.routes[0])
	return w
}

func steadily(rate float64) func(seconds) float64 { return func(seconds) float64 { return rate } }

// spike outruns the quota by what it holds, and by half of what a deadline lets queue.
func spike(d dice, w *world, r *route) {
	p := r.plan
	from, lasts := w.length/10, w.length*d.between(0.2, 0.5)
	excess := w.deadline / 2
	if !p.window {
		excess += p.span
	}
	r.offered = func(now seconds) float64 {
		if from <= now && now < from+lasts {
			return p.rate * (1 + excess/lasts)
		}
		return p.rate * 0.4
	}
}

func overload(d dice, _ *world, r *route) {
	r.offered, r.plan.fine = steadily(r.plan.rate*d.between(1.3, 3)), pick(d, 0, 0, 0.25)
}

func batch(d dice, w *world, r *route) {
	w.deadline, r.workers = 0, int(math.Ceil(r.plan.rate*w.latency()*d.between(2, 6)))+2
}

func cut(d dice, w *world, r *route) {
	w.length = max(w.length, 90)
	r.offered = steadily(r.plan.rate * d.between(0.6, 0.9))
	r.plan.cut, r.plan.cutFrom, r.plan.cutTo = d.between(0.25, 0.5), w.length/6, w.length/2
}

func replicas(d dice, w *world, r *route) {
	w.replicas, r.offered = 2+d.IntN(11), steadily(r.plan.rate*d.between(1.3, 3))
}

func neighbours(d dice, w *world, r *route) {
	r.offered = steadily(r.plan.rate * d.between(1.3, 2))
	roomy := r.plan
	roomy.rate *= pick(d, 3.0, 10)
	w.routes = append(w.routes, route{name: "search", plan: roomy, offered: steadily(r.plan.rate * d.between(0.3, 1.5))})
}

func chance(d dice, w *world, r *route) {
	w.chance, r.offered = d.between(0.005, 0.05), steadily(r.plan.rate)
	r.plan.rate *= 1000 // out of reach
}

func chanceAndQuota(d dice, w *world, r *route) {
	overload(d, w, r)
	w.chance = d.between(0.005, 0.05)
}
