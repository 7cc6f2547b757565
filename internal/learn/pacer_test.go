package learn

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestCurveStaysNearItsEstimateAndThenClimbs(t *testing.T) {
	for climbed, want := range map[float64]float64{0: 98, 100: 100, 200: 118.5, 300: 348} {
		c := curve{estimate: 100, cycle: 200, climbed: climbed}
		expectNear(t, "the rate", c.rate(), want, 1e-9)
	}
	ramp := rampFrom(60)
	ramp.climb()
	expectNear(t, "with no estimate, the rate", ramp.rate(), 60+rampStep, 0)
}

func TestCurveNextCycle(t *testing.T) {
	for name, c := range map[string]struct {
		estimate, admitted float64
		took, pause        seconds
		cycle              float64
	}{
		"one a second":          {1, 100, 0.1, 0, cycleAtOne},
		"thousands a second":    {3000, 1e5, 0.1, 0, 3000 * cycleTime},
		"little evidence":       {100, 4, 0.01, 0, 20},
		"a dear refusal":        {100, 1e5, 0.1, 10, 1000 * cycleTime},
		"a slow answer":         {100, 4, 2, 0, 600},
		"next to nothing known": {1e-6, 1, 0.1, 0, shortestCycle},
	} {
		next := curve{}.next(c.estimate, c.admitted, c.took, c.pause)
		expectNear(t, name+": the cycle", next.cycle, c.cycle, 1e-6)
		expectNear(t, name+": the estimate", next.estimate, max(c.estimate, leastRate), 0)
	}
}

func TestCurveRetestsARisenEstimateSooner(t *testing.T) {
	settled := curve{estimate: 1000}.next(1000, 1e5, 0.1, 0)
	expectNear(t, "after a rise, the cycle", curve{estimate: 500}.next(1000, 1e5, 0.1, 0).cycle, settled.cycle/4, 1e-6)
	expectNear(t, "after a fall, the cycle", curve{estimate: 2000}.next(1000, 1e5, 0.1, 0).cycle, settled.cycle, 1e-6)
}

func TestStraysTellDenseRefusalsFromSparse(t *testing.T) {
	for name, c := range map[string]struct {
		every, refusals int64
		dense, expected bool
	}{
		"four in a row":              {1, 4, true, false},
		"two in a row":               {1, 2, false, false},
		"every third call":           {3, 7, true, false},
		"a few, far apart":           {100, cleared, false, false},
		"more, and still far apart":  {100, cleared + 1, false, true},
		"one in ten, for a long run": {10, 100, false, true},
	} {
		var s strays
		dense := false
		for i := range c.refusals {
			_, isDense := s.add((i+1)*c.every, (i+1)*c.every)
			dense = dense || isDense
		}
		if expected := s.expected(0, 1); dense != c.dense || expected != c.expected || s.expected(longestStray+1, 1) {
			t.Errorf("%s: dense is %t, and more are expected is %t", name, dense, expected)
		}
	}
}

func TestStraysPutADoubtfulEstimateOnTrial(t *testing.T) {
	for name, c := range map[string]struct {
		strays   strays
		estimate float64
		tried    bool
	}{
		"never borne out":         {strays{sparse: suspect}, 100, true},
		"too soon to say":         {strays{sparse: suspect - 1}, 100, false},
		"borne out":               {strays{sparse: 50, peak: 100}, 90, false},
		"borne out, but has sunk": {strays{sparse: 50, peak: 100}, 30, true},
	} {
		if tried := c.strays.accuse(c.estimate, 1); tried != c.tried || c.strays.expected(0, 1) != tried {
			t.Errorf("%s: tried is %t", name, tried)
		}
	}
}

// press sends as fast as the Model allows for d, to a server that admits when admits says so.
func (c *client) press(d time.Duration, admits func() bool) (passed, refused float64) {
	for end := c.now.Add(d); c.now.Before(end); {
		c.waitTurn()
		ok := admits()
		c.answer(Answer{Passed: ok, Refused: !ok})
		if ok {
			passed++
		} else {
			refused++
		}
	}
	return passed, refused
}

// bucketOf is a server's bucket that holds a second's worth, and at least three calls.
func (c *client) bucketOf(rate float64) func() bool {
	level, at := 0.0, c.now
	return func() bool {
		level, at = min(max(3, rate), level+rate*c.now.Sub(at).Seconds()), c.now
		if level < 1 {
			return false
		}
		level--
		return true
	}
}

func TestPacerFindsARateAndFollowsIt(t *testing.T) {
	for _, rate := range []float64{3, 30, 300, 3000} {
		c := newClient()
		c.latency = 10 * time.Microsecond
		for _, quota := range []float64{rate, rate / 4, rate * 2} {
			server := c.bucketOf(quota)
			c.press(2*time.Minute, server)
			passed, refused := c.press(2*time.Minute, server)
			expectNear(t, "the rate of successes", passed/120, quota, quota/10)
			if quota >= 3 && refused > 0.04*passed {
				t.Errorf("at %v a second, %v passed and %v were refused", quota, passed, refused)
			}
		}
	}
}

// Where faster replicas keep a bucket empty, a slow one is refused often, however slowly it sends.
func TestPacerDoesNotStarveAmongFasterReplicas(t *testing.T) {
	c, calls := newClient(), 0
	crowded := func() bool { calls++; return calls%3 != 0 }
	c.press(20*time.Minute, crowded)
	if passed, _ := c.press(10*time.Minute, crowded); passed < 30 {
		t.Errorf("%v calls passed in ten minutes", passed)
	}
}

func TestPacerFindsAQuotaOfAFewCallsAMinute(t *testing.T) {
	c := newClient()
	server := c.bucketOf(0.1)
	c.press(10*time.Minute, server)
	passed, refused := c.press(10*time.Minute, server)
	if passed < 54 || refused > 15 {
		t.Errorf("of a quota of 60, %v passed and %v were refused", passed, refused)
	}
}

func TestPacerKnocksEverLessOftenAtAShutDoor(t *testing.T) {
	c := newClient()
	_, refused := c.press(80*sec, func() bool { return false })
	expectNear(t, "the number of tries", refused, 20, 8)
	passed, _ := c.press(30*sec, func() bool { return true })
	expectNear(t, "the successes once it opens", passed, 3000, 100*longestHold+100)
}

func TestPacerIsNotSlowedByChance(t *testing.T) {
	for _, chance := range []float64{0.001, 0.01, 0.05} {
		c, random := newClient(), rand.New(rand.NewPCG(1, 2))
		passed, refused := c.press(10*time.Minute, func() bool { return random.Float64() >= chance })
		expectNear(t, "the calls sent", passed+refused, 60000, 1200)
	}
}

func TestPacerDoesNotGrowBoldWhileIdle(t *testing.T) {
	c := newClient()
	c.press(time.Minute, c.bucketOf(10))
	learned := c.View(c.now).Rate
	for range 200 {
		c.now = c.now.Add(sec)
		c.call(passing())
	}
	expectNear(t, "the rate", c.View(c.now).Rate, learned, 0)
}
