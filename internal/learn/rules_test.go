package learn

import (
	"testing"
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/quota"
)

var epoch = time.Unix(1e9, 0)

// tokens is a reading of a bucket that holds 6,000 and gains 100 a second.
func tokens(remaining float64) *quota.Reading {
	return &quota.Reading{
		Shape: quota.Bucket, Limit: 6000, Period: time.Minute, Remaining: remaining,
		Reset: duration((6000 - remaining) / 100), Grain: time.Millisecond,
	}
}

func TestCallsSentTogetherAgreeInAnyOrder(t *testing.T) {
	window := func(remaining float64) *quota.Reading {
		return &quota.Reading{Limit: 20, Remaining: remaining, Reset: time.Minute, Grain: time.Second}
	}
	var e Estimator
	marks := make([]Mark, 16)
	for i := range marks {
		marks[i] = e.Spend(epoch, 1, false)
	}
	e.Observe(epoch, marks[0], window(4), Passed, 0)
	if e.Contradicts(epoch, marks[1], window(19)) {
		t.Error("the first of 16 calls to arrive is taken for another quota's, after the last")
	}
	if !e.Contradicts(epoch, marks[1], window(100)) {
		t.Error("a count that no order explains is taken for the same quota's")
	}
}

func TestOnlyARefusalThatIsWellShortShowsOtherClients(t *testing.T) {
	for remaining, want := range map[float64]bool{99: false, 0: true} {
		var e Estimator
		e.Observe(epoch, e.Spend(epoch, 100, false), tokens(5900), Passed, 0)
		e.Observe(epoch, e.Spend(epoch, 5800, false), tokens(100), Passed, 0)
		e.Observe(epoch, e.Spend(epoch, 100, false), tokens(remaining), Refused, 0)
		if got := e.crowd.contested(e.read(epoch), 0, 100); got != want {
			t.Errorf("a call of 100 was refused with %g left: contested is %t", remaining, got)
		}
	}
}

func TestASlowPaceEndsOnceTheRefillIsUncontested(t *testing.T) {
	var e Estimator
	e.Observe(epoch, e.Spend(epoch, 100, false), tokens(5900), Passed, 0)
	e.Observe(epoch, e.Spend(epoch, 5899, false), tokens(1), Passed, 0)
	e.unit = 100
	e.crowd.observe(e.read(epoch), 500, e.top, e.reset.horizon)
	e.crowd.lastAt, e.crowd.lastCost = e.read(epoch), 100
	if wait := e.Wait(epoch.Add(2*time.Second), 100); wait > 6*time.Second {
		t.Errorf("it waits %v for 500 contested tokens, which come back in 5s", wait)
	}
}

func TestAnEstimateFromASavedUpBurstFallsAtOnce(t *testing.T) {
	var p pacer
	p.start(mark{at: 1}, 0)
	p.climbed = 200
	p.beginRound(mark{sent: 161, refused: 1, at: 1.5}, 0, 1.5, 0, 0)
	if p.estimate < 300 {
		t.Fatalf("160 calls in half a second gave %.0f a second", p.estimate)
	}
	p.climbed = 20
	p.beginRound(mark{sent: 181, refused: 5, at: 2.5}, 0, 2.5, 0, 0)
	if p.estimate > 40 {
		t.Errorf("16 calls in the next second left it at %.0f", p.estimate)
	}
}

// Were it to, a replica would try once in 30 s, each time at the end of a window, and starve.
func TestAReadingFromBeforeAResetDoesNotSetThePaceAfterIt(t *testing.T) {
	window := func(remaining float64, reset time.Duration) *quota.Reading {
		return &quota.Reading{Limit: 75, Remaining: remaining, Reset: reset, Grain: time.Millisecond}
	}
	var e Estimator
	e.Observe(epoch, e.Spend(epoch, 1, false), window(74, 5*time.Second), Passed, 0)
	e.crowd.observe(e.read(epoch), 150, e.top, e.reset.horizon)
	e.crowd.caution = 3.5
	sent, answered := epoch.Add(4500*time.Millisecond), epoch.Add(5500*time.Millisecond)
	e.Observe(answered, e.Spend(sent, 1, true), window(0, time.Millisecond), Passed, 0)
	if wait := e.Wait(answered, 1); wait > time.Second {
		t.Errorf("it waits %v in a window that has just opened", wait)
	}
}

func TestACapThatWasTakenTooLowIsRaisedAndKept(t *testing.T) {
	const size = 10
	c := inFlightCap{size: size, votes: mostVotes, on: true}
	c.refuse(size-1, true, 0) // the server still counted a call that was abandoned
	for range 3 * probeEvery {
		if others := c.room() - 1; others < size {
			c.pass(others)
		} else {
			c.refuse(others, true, 0)
		}
		if !c.on {
			t.Fatal("the cap was given up")
		}
	}
	if c.size != size {
		t.Errorf("the cap is %d, want %d", c.size, size)
	}
}

func TestABucketIsToldFromAWindowWhenAnswersAreSlow(t *testing.T) {
	var bucket, window refill
	bucket.infer(10.5, 2, 0.2, 0.001, 0.5)
	bucket.infer(10.55, 3, 0.25, 0.001, 0.5)
	if bucket.inferred == 0 {
		t.Error("a reset that grew in 50 ms is not taken for a bucket's")
	}
	window.infer(10.5, 2, 0.2, 0.001, 0.5)
	window.infer(10.55, 3, 0.7, 0.001, 0.05)
	if window.inferred > 0 {
		t.Error("the next window, after a slow answer from the last, is taken for a bucket")
	}
}

func TestAMarkedReadingOutranksLaterOnesWithNoMark(t *testing.T) {
	var e Estimator
	e.Observe(epoch, Mark{}, tokens(5900), Passed, 0)
	m := e.Spend(epoch, 100, false)
	later := epoch.Add(2 * time.Second)
	e.Observe(later, Mark{}, tokens(5800), Passed, 0) // a slow answer to a call that went before any reading
	e.Observe(later, m, tokens(1000), Passed, 0)
	if e.Wait(later, 3000) == 0 {
		t.Error("3,000 tokens may go, though 1,000 were left two seconds ago")
	}
}

func TestAYoungCapIsTriedAgainSoonAndAnOldOneSeldom(t *testing.T) {
	c := inFlightCap{size: 1, votes: votesToAdopt - 1, passes: 1}
	if c.refuse(1, true, 0); !c.on || c.untilProbe(0) != time.Second {
		t.Fatalf("a new cap is %+v", c)
	}
	for range 10 {
		c.refuse(1, true, 0)
	}
	if wait := c.untilProbe(0); wait != time.Minute {
		t.Errorf("after ten refused probes the next waits %v", wait)
	}
}

func TestASlowTrialDoesNotTakeASlowAllowanceForChance(t *testing.T) {
	var slow trial
	slow.begin(0, 0, chance{paced: 2, refused: 2}, &pacer{backoff: backoff{rest: 1.5}})
	for i := range int64(4) {
		if slow.pass(mark{sent: 4 * (i + 1), at: 1.8 * float64(i)}) {
			t.Fatalf("pass %d, of one every 1.8 s, is taken for chance", i+1)
		}
	}
}

func TestATrialOutnumbersWhatARoundTripRegains(t *testing.T) {
	var fast trial
	fast.begin(0, 0, chance{paced: 48}, &pacer{rtt: 0.07, round: round{rate: 100}})
	for sent := range fast.to {
		if fast.pass(mark{sent: sent + 1, at: 0.07}) {
			return
		}
	}
	t.Errorf("all %d calls passed, and that showed nothing", fast.to)
}

func TestARoundInWhichNothingPassedLeavesTheRate(t *testing.T) {
	before := mark{sent: 100, refused: 1}
	p := pacer{on: true, estimate: 50, cycle: 100, climbed: 50, base: before, middle: before, last: before}
	for i := range int64(40) { // the last call to leave is the first to be refused
		m := mark{sent: 140 - i, refused: 2 + i, at: 2}
		if i == 0 {
			p.beginRound(m, 140, 2, 0, 0)
		} else {
			p.extendRound(m, 2, 0, 0)
		}
	}
	if p.estimate != 50 {
		t.Errorf("the rate has gone from 50 to %.1f", p.estimate)
	}
}

func TestCallsThatNeverGetATurnAreLetOutOfTheBlame(t *testing.T) {
	var (
		b              Blame
		hasty, patient endpoint.Traits
	)
	hasty[endpoint.Route], patient[endpoint.Route] = 1, 2
	b.Refuse(&hasty, false)
	for range remembered / 2 {
		if b.Shed(&hasty); !b.Covers(&hasty) {
			t.Fatal("they were let out before others had had many turns")
		}
		b.Refuse(&patient, false)
		b.Pass(&patient)
	}
	b.Shed(&patient)
	if b.Shed(&hasty); b.Covers(&hasty) || !b.Covers(&patient) {
		t.Errorf("covers those that starve: %t, and the rest: %t", b.Covers(&hasty), b.Covers(&patient))
	}
}

func TestAnIdThatStarvesAmongManyIsLetOutButNotAgainAtOnce(t *testing.T) {
	var (
		b             Blame
		rare, another endpoint.Traits
	)
	rare[endpoint.Target] = 1
	rounds := func(n int) {
		for range n {
			another[endpoint.Target] += 2
			b.Refuse(&another, false)
			b.Pass(&another)
			b.Shed(&rare)
		}
	}
	if rounds(remembered); b.Covers(&rare) {
		t.Fatal("it was never let out")
	}
	for _, wait := range []int{widenAt, widenAt * widenAt, widenAt * widenAt * widenAt} {
		b.Refuse(&rare, false)
		if rounds(wait); !b.Covers(&rare) {
			t.Fatalf("it was refused, and let out again within %d rounds", wait)
		}
		if rounds(remembered); b.Covers(&rare) {
			t.Fatalf("it was not let out again after %d rounds", wait+remembered)
		}
	}
}

func TestCallsThatHangDoNotKeepATrialOpen(t *testing.T) {
	var th Throttle
	at := time.Now()
	th.usedAt = th.now(at)
	th.start(th.now(at), 1)
	th.trial.begin(th.now(at), 0, chance{paced: 60, refused: 6}, &th.pacer)
	for th.sent < th.trial.to {
		th.Spend(at, true)
	}
	at = at.Add(duration(slowestRefusal) + time.Millisecond)
	if th.Spend(at, true); th.trial.isOpen() || th.chance.share(th.now(at)) == 0 {
		t.Errorf("none of its calls was refused, and yet: %+v, %+v", th.trial, th.chance)
	}
}

func TestAPaceThatLosesMostCallsIsTestedEverLessOften(t *testing.T) {
	for lostForEachSent, want := range map[int64]int{2: 0, 50: 7} {
		tr, p, trials := trial{stood: 5}, pacer{sure: 1}, 0
		for ; p.last.sent < 4000; p.last.sent += 10 {
			if tr.lost += 10 * lostForEachSent; tr.isDue(&p, false) {
				tr.begin(0, p.last.sent, chance{}, &p)
				trials++
			}
		}
		if trials != want {
			t.Errorf("%d lost for each that is sent: %d trials, want %d", lostForEachSent, trials, want)
		}
	}
}

func TestARateThatIsMeasuredAcrossAnOutageIsTested(t *testing.T) {
	during := trial{to: 1}
	during.refuse(1, 30)
	if !during.isDue(&pacer{sure: 0.2}, false) {
		t.Error("no trial follows a fall from 30 calls a second to 0.2")
	}
}

func TestATryThatIsNotRefusedEndsABackoffBeforeItsAnswer(t *testing.T) {
	p := pacer{on: true, estimate: 50, cycle: 100, rtt: 0.01, backoff: backoff{rest: 8}}
	if p.spend(10, true); p.next > 10.1 {
		t.Fatalf("the call after a try waits until %.2f", p.next)
	}
	if p.spend(p.next, true); p.backsOff() {
		t.Error("the backoff goes on")
	}
}

func TestASlowPaceThatLosesCallsClimbsByTheClock(t *testing.T) {
	p := pacer{on: true, estimate: 0.2, cycle: 24}
	for now := range 2 * int(sharedCycle) {
		p.shed(seconds(now))
	}
	if rate := p.rate(); rate < 0.5 || rate > 2 {
		t.Errorf("the rate has gone from 0.2 to %.2f", rate)
	}
}

func TestAPaceThatWasNeverBorneOutClimbsWithTheCallsThatItLoses(t *testing.T) {
	for proven, want := range map[bool]bool{false: true, true: false} {
		p := pacer{on: true, estimate: 3, cycle: 30, proven: proven, shedAt: 1}
		for range 400 {
			p.shed(1)
		}
		if rate := p.rate(); rate > 2*p.estimate != want {
			t.Errorf("proven is %t, and the rate has gone from 3 to %.1f", proven, rate)
		}
	}
}

func TestACapThatIsSoonDisprovedLeavesThePace(t *testing.T) {
	for rest, keeps := range map[seconds]bool{firstRest: true, longestRest: false} {
		var th Throttle
		at := time.Now()
		th.usedAt = th.now(at)
		th.pacer, th.cap = pacer{on: true, estimate: 50, cycle: 130}, inFlightCap{on: true, votes: 1, rest: rest}
		ticket := th.Spend(at, true)
		if th.Pass(at, &ticket); th.cap.on || (th.pacer.cycle > 0) != keeps {
			t.Errorf("after a rest of %g s: %+v, %+v", rest, th.cap, th.pacer)
		}
	}
}

func TestRefusalsWithNoCallAdmittedBetweenThemDoNotMakeACap(t *testing.T) {
	var c inFlightCap
	for range 2 * votesToAdopt {
		c.pass(10) // the late answer of a call from before the window closed
		c.refuse(400, false, 0)
	}
	if c.on {
		t.Errorf("a cap of %d was adopted", c.size)
	}
}

func TestATrialIsJudgedByHowItPassed(t *testing.T) {
	for name, c := range map[string]struct {
		paced         chance
		refused       int
		spread        seconds
		passes, shows bool
	}{
		"at once":                 {chance{paced: 60, refused: 6}, 0, 0, true, true},
		"spread over time":        {chance{paced: 60, refused: 6}, 0, 0.4, true, false},
		"mostly refused":          {chance{paced: 60, refused: 57}, 28, 0, true, false},
		"refused more than paced": {chance{paced: 60, refused: 6}, 3, 0, false, false},
	} {
		var tr trial
		tr.begin(0, 0, c.paced, &pacer{round: round{rate: 1}})
		for range c.refused {
			tr.refuse(tr.to, 1)
		}
		passes := false
		for call := range int64(3) {
			passes = tr.pass(mark{sent: call + 1, at: c.spread})
		}
		if shows := passes && tr.showsChance(c.spread); passes != c.passes || shows != c.shows {
			t.Errorf("%s: passes is %t, and shows chance %t", name, passes, shows)
		}
	}
}
