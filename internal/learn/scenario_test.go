package learn

import (
	"cmp"
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steady/steady/internal/quota"
)

// scenario is workers that call one limiter as fast as they are let. It runs on one goroutine, with no
// scheduler and no HTTP, so a seed always gives the same result and thousands take a few seconds.
type scenario struct {
	algorithm, dialect string
	limit              float64
	period, work       seconds
	length             seconds
	replicas           int
	retryAfter         bool
	chance             float64 // the share of calls that are refused at random
	ambiguous          bool    // refusals look like faults
	faults             float64 // the share of calls that fail with no reading
	faultsCount        bool    // they fail behind the limiter
	seed               uint64
}

type result struct{ goodput, refused, fairness float64 }

func (r result) String() string {
	return fmt.Sprintf("goodput %5.1f%%, refused %4.1f%%, fairness %.2f", 100*r.goodput, 100*r.refused, r.fairness)
}

type event struct {
	at seconds
	do func()
}

type agenda []event

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)        { *a = append(*a, e.(event)) }
func (a *agenda) Pop() any {
	e := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return e
}

type simulation struct {
	scenario
	random        *rand.Rand
	agenda        agenda
	now, skew     seconds
	decide        algorithm
	answered      bool
	sent, refused float64
}

type replica struct {
	*simulation
	quota    Quota
	throttle Throttle
	pause    Pause
	waiting  int
	blocked  bool
	timer    int
	served   float64
}

const oneWay seconds = 0.01

func (s *simulation) after(d seconds, do func()) { heap.Push(&s.agenda, event{s.now + d, do}) }

func (s *simulation) time() time.Time { return time.Unix(1e9, 0).Add(time.Duration(s.now * 1e9)) }

func (sc scenario) run() result {
	s := &simulation{scenario: sc, random: rand.New(rand.NewPCG(sc.seed, 1))}
	s.decide, s.skew = algorithms[sc.algorithm](sc.limit, sc.period, s.random.Float64()*min(1, float64(sc.seed))), s.random.Float64()
	rate := sc.limit / sc.period
	if sc.algorithm == "cap" {
		rate = sc.limit / (sc.work + 2*oneWay)
	}
	length := cmp.Or(sc.length, max(60, 12*sc.period, 1500/rate))
	replicas := make([]*replica, max(1, sc.replicas))
	for i := range replicas {
		replicas[i] = &replica{simulation: s}
		for range int(4*rate*(sc.work+2*oneWay))/len(replicas) + 16 {
			s.after(s.random.Float64(), replicas[i].arrive)
		}
	}
	for s.now < length {
		e := heap.Pop(&s.agenda).(event)
		s.now = e.at
		e.do()
	}
	var served []float64
	total := 0.0
	for _, r := range replicas {
		served, total = append(served, r.served), total+r.served
	}
	fairness := slices.Min(served) * float64(len(served)) / total
	if sc.faultsCount {
		total /= 1 - sc.faults
	}
	return result{total / (rate * (length - sc.work)), s.refused / s.sent, fairness}
}

func (r *replica) arrive() {
	r.waiting++
	r.serve()
}

func (r *replica) serve() {
	r.timer++
	for now, timer := r.time(), r.timer; r.waiting > 0; r.waiting-- {
		if wait := max(r.pause.Left(now), r.quota.Wait(now), r.throttle.Wait(now)); wait > 0 {
			r.blocked = true
			r.after(wait.Seconds(), func() {
				if r.timer == timer {
					r.serve()
				}
			})
			return
		}
		r.send(now)
	}
	r.blocked = false
}

func (r *replica) send(now time.Time) {
	var marks Marks
	r.quota.Spend(now, r.blocked, &marks)
	ticket, blind := r.throttle.Spend(now, r.blocked), !r.answered
	r.after(oneWay*(1+r.random.Float64()/5), func() {
		a, work := r.answer(blind)
		r.after(work+oneWay, func() {
			a.At, r.answered = r.time(), true
			r.hear(&marks, &ticket, &a)
		})
	})
}

func (s *simulation) answer(blind bool) (a Answer, work seconds) {
	s.sent++
	faulty := s.faults > 0 && s.random.Float64() < s.faults
	if faulty && !s.faultsCount {
		return Answer{}, 0
	}
	a.Outcome = Refused
	if s.ambiguous {
		a.Outcome = Unavailable
	}
	ok, left, reset, next := false, 0.0, 0.0, 0.0
	if s.random.Float64() >= s.chance {
		work = s.work * (0.5 + s.random.Float64())
		if ok, left, reset, next = s.decide(s.now, s.now+work); !ok && !blind {
			s.refused++
		}
	}
	if ok && faulty {
		return Answer{}, 0
	}
	if ok {
		a.Outcome = Passed
	} else if work = 0; s.retryAfter {
		a.Pause = duration(max(1, math.Ceil(next)))
	}
	if state := dialects[s.dialect]; state != nil {
		a.Readings = []quota.Reading{{Limit: s.limit, Remaining: math.Floor(max(0, left)), Grain: time.Second}}
		state(&a.Readings[0], s.now+s.skew, work, reset, s.period)
	}
	return a, work
}

func (r *replica) hear(marks *Marks, ticket *Ticket, a *Answer) {
	if a.Outcome == Unknown {
		r.quota.Failed(marks, false)
		r.throttle.Done(ticket)
		r.arrive()
		return
	}
	explained := r.quota.Observe(marks, a)
	if a.Outcome == Passed {
		r.served++
		r.throttle.Pass(a.At, ticket)
		r.throttle.Done(ticket)
		r.arrive()
		return
	}
	if explained || r.throttle.Refuse(ticket, a, true).Binds {
		r.pause.Extend(a.At, a.Pause)
	}
	r.throttle.Done(ticket)
	r.after(max(a.Pause.Seconds(), r.random.Float64()/2), r.arrive)
	r.serve()
}
