package learn

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/steady/steady/internal/quota"
)

// client drives a Model with one call at a time.
type client struct {
	Model
	now     time.Time
	latency time.Duration
}

func newClient() *client { return &client{now: time.Unix(1.8e9, 0), latency: 10 * ms} }

// waitTurn returns how long it waited: for ever, if it had to spin.
func (c *client) waitTurn() time.Duration {
	began := c.now
	for tries := range 400 { // once a second for the longest pause, and some
		wait := c.Take(c.now, tries > 0)
		if wait == 0 {
			return c.now.Sub(began)
		}
		c.now = c.now.Add(wait)
	}
	return math.MaxInt64
}

func (c *client) answer(a Answer) {
	var ticket Ticket
	c.Stamp(&ticket, c.now)
	c.now = c.now.Add(c.latency)
	if a.At = c.now; a.Pause > 0 && !c.IsStray(&a) {
		c.Pause(c.now, a.Pause, a.Refused)
	}
	c.Observe(&ticket, &a, false)
}

func (c *client) call(a Answer) (waited time.Duration) {
	waited = c.waitTurn()
	c.answer(a)
	return waited
}

func passing(readings ...quota.Reading) Answer { return Answer{Passed: true, Readings: readings} }

func TestModelWaits(t *testing.T) {
	daily := coarse(1000, 0, 50*sec)
	daily.Name = "daily"
	for name, c := range map[string]struct {
		answer        Answer
		wait, certain seconds
		source        string
	}{
		"nothing stated":         {passing(), 0, 0, ""},
		"plenty left":            {passing(precise(600, 599, 100*ms)), 0, 0, FromBucket},
		"an empty bucket":        {passing(precise(60, 0, 60*sec)), 1, 0, FromBucket},
		"a spent window":         {passing(coarse(100, 0, 30*sec)), 30, 29, FromWindow},
		"the tightest of two":    {passing(precise(600, 599, 100*ms), daily), 50, 49, FromWindow},
		"a window of an hour":    {passing(coarse(100, 0, time.Hour)), probeAfter, 3599, FromWindow},
		"a count and no more":    {passing(coarse(0, 0, quota.NoReset)), 0, 0, ""},
		"a pause":                {Answer{Refused: true, Pause: 7 * sec}, 7, 7, ""},
		"a pause of a day":       {Answer{Refused: true, Pause: 24 * time.Hour}, 300, 300, ""},
		"one refusal, no reason": {Answer{Refused: true}, 0, 0, ""},
	} {
		m := newClient()
		m.call(c.answer)
		if source := m.View(m.now).Source; source != c.source {
			t.Errorf("%s: the source is %q, want %q", name, source, c.source)
		}
		if idle := m.Idle(m.now); idle != (c.wait == 0) {
			t.Errorf("%s: idle is %t", name, idle)
		}
		expectNear(t, name+": the certain wait", m.Certain(m.now).Seconds(), c.certain, 0.05)
		expectNear(t, name+": the wait", m.call(passing()).Seconds(), c.wait, 0.05)
	}
}

func TestModelCountsCallsInFlightAgainstAWindow(t *testing.T) {
	m := newClient()
	m.call(passing(coarse(100, 10, 30*sec)))
	sent := 0
	for m.Take(m.now, false) == 0 {
		sent++
	}
	if v := m.View(m.now); sent != 10 || v.InFlight != 10 || v.Remaining != 0 {
		t.Errorf("it let %d go and shows %+v, want 10 and none left", sent, v)
	}
}

func TestAnswerExplained(t *testing.T) {
	tokens := func(remaining float64) quota.Reading {
		return quota.Reading{Unit: quota.Tokens, Limit: 1000, Remaining: remaining}
	}
	for reading, want := range map[quota.Reading]bool{
		coarse(100, 0, sec): true, coarse(100, 1, sec): false, coarse(0, 0, 0): false, tokens(200): true, tokens(900): false,
	} {
		if a := passing(reading); a.Explained() != want {
			t.Errorf("%+v explains a refusal: got %t", reading, !want)
		}
	}
}

// Whatever a server has said, no wait is unbounded, and the Model gets out of the way once it stops.
func FuzzModelHeals(f *testing.F) {
	for seed := range uint64(300) {
		f.Add(seed)
	}
	counts := []float64{0, 1, 2, 10, 5000, 1e15}
	times := []time.Duration{0, ms, sec, time.Minute, 300 * 24 * time.Hour}
	f.Fuzz(func(t *testing.T, seed uint64) {
		random, m := rand.New(rand.NewPCG(seed, 0)), newClient()
		count := func() float64 { return counts[random.IntN(len(counts))] }
		span := func() time.Duration { return times[random.IntN(len(times))] }
		for range random.IntN(40) {
			a := Answer{Refused: random.IntN(3) == 0}
			if a.Passed = !a.Refused; a.Refused && random.IntN(2) == 0 {
				a.Pause = span()
			}
			for range random.IntN(3) {
				r, _ := quota.Reading{
					Name: string(rune('a' + random.IntN(3))), Unit: quota.Unit(random.IntN(2)), Shape: quota.Shape(random.IntN(2)),
					Limit: count(), Remaining: count(), Period: span(), Reset: span() - time.Duration(random.IntN(2)), Grain: sec,
				}.Sound()
				a.Readings = append(a.Readings, r)
			}
			if waited := m.call(a); waited > LongestPause+time.Minute {
				t.Fatalf("a call waited %v", waited)
			}
			if v := m.View(m.now); !(v.Rate >= 0) || math.IsInf(v.Rate, 0) || math.IsNaN(v.Remaining) {
				t.Fatalf("the view is %+v", v)
			}
		}
		for healed := m.now.Add(15 * time.Minute); m.now.Before(healed); m.now = m.now.Add(sec) {
			m.call(passing())
		}
		if waited := m.call(passing()); waited > 0 {
			t.Errorf("a quarter of an hour on, a call still waits %v: %+v", waited, m.View(m.now))
		}
	})
}
