package learn

import (
	"math"
	"testing"
	"time"

	"github.com/steady/steady/internal/quota"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

func expectNear(t *testing.T, what string, got, want, by float64) {
	t.Helper()
	if !(math.Abs(got-want) <= by) {
		t.Errorf("%s is %.4g, want %.4g within %.2g", what, got, want, by)
	}
}

// precise is a reading whose reset is in milliseconds, and coarse one whose reset is in seconds.
func precise(limit, remaining float64, reset time.Duration) quota.Reading {
	return quota.Reading{Name: "requests", Shape: quota.Bucket, Limit: limit, Remaining: remaining, Reset: reset, Grain: ms}
}

func coarse(limit, remaining float64, reset time.Duration) quota.Reading {
	return quota.Reading{Name: "requests", Limit: limit, Remaining: remaining, Reset: reset, Grain: sec}
}

// sentAt is the sample of a call that took a tenth of a second.
func sentAt(at seconds, r quota.Reading) *sample {
	return &sample{Reading: r, seq: int64(at * 10), sent: at, arrived: at + 0.1}
}

func TestBucketLearnsItsRateAndDepth(t *testing.T) {
	type readings = []quota.Reading
	for name, c := range map[string]struct {
		readings    readings
		rate, depth float64
	}{
		"a minute's limit":                 {readings{precise(6000, 5999, 10*ms)}, 100, 6000},
		"first seen half empty":            {readings{precise(6000, 3000, 30*sec)}, 100, 6000},
		"enforced by the second":           {readings{precise(6000, 99, 10*ms), precise(6000, 20, 800*ms)}, 100, 100},
		"a day's limit":                    {readings{precise(8640, 8630, 100*sec)}, 0.1, 8640},
		"the limit is the depth":           {readings{precise(200, 199, 10*ms), precise(200, 50, 1500*ms)}, 100, 200},
		"and then it is nearly full again": {readings{precise(200, 199, 10*ms), precise(200, 50, 1500*ms), precise(200, 199, 0)}, 100, 200},
		"and then it slows":                {readings{precise(200, 199, 10*ms), precise(200, 50, 15*sec)}, 10, 200},
		"a period and no reset":            {readings{{Limit: 40, Period: 20 * sec, Remaining: 39, Reset: quota.NoReset}}, 2, 40},
	} {
		t.Run(name, func(t *testing.T) {
			var (
				b       bucket
				k       tank
				fullest float64
			)
			for _, r := range c.readings {
				fullest = max(fullest, r.Remaining)
				k.size = max(k.size, fullest+1)
				b.learn(&k, sentAt(1, r), fullest)
			}
			expectNear(t, "the rate", b.rate, c.rate, c.rate/50)
			expectNear(t, "the depth", k.size, c.depth, c.depth/50)
		})
	}
}

// The Date of a slow answer makes the reset look nearer, by a time that is unknown for such a call.
func TestBucketKeepsNoRateFromACallThatItDidNotSeeLeave(t *testing.T) {
	b, k := bucket{}, tank{size: 1000}
	b.learn(&k, &sample{Reading: precise(6000, 600, 2*sec)}, 999)
	b.learn(&k, sentAt(1, precise(6000, 600, 4*sec)), 999)
	expectNear(t, "the rate", b.rate, 100, 1)
}

func TestBucketCorrectsItsRateOnlyAboveWhatTheHeadersSay(t *testing.T) {
	b := bucket{rate: 10}
	for _, step := range []struct{ charge, rate float64 }{{3, 10}, {0.8, 12.5}, {0, 25}, {2, 12.5}, {8, 10}} {
		b.correct(step.charge)
		expectNear(t, "the rate", b.rate, step.rate, 1e-9)
	}
}

func TestBucketLeavesLessInReserveForASmallerShare(t *testing.T) {
	b := bucket{rate: 100}
	for _, size := range []float64{1, 2, 100, 6000} {
		lone, large, small := b.loneReserve(size), b.sharedReserve(size, 2, 0.3), b.sharedReserve(size, 16, 0.3)
		if max(lone, large) > size-1 || small > large || size > 1 && small == large {
			t.Errorf("of %v it keeps %v alone, %v with a large share and %v with a small one", size, lone, large, small)
		}
	}
}

func TestBucketPacesAQueueAmongStrangers(t *testing.T) {
	for name, c := range map[string]struct{ rate, spare, charge, gap float64 }{
		"nothing spare":    {100, 0, 1, 0.01},
		"much spare":       {100, 450, 1, 0.001},
		"an eighth share":  {100, 0, 8, 0.043},
		"at most a second": {0.001, 0, 8, 1},
	} {
		b := bucket{rate: c.rate, nextPaced: 5}
		b.pace(5, c.spare, c.charge, 0.1)
		expectNear(t, name, b.nextPaced-5, c.gap, c.gap/100)
	}
}

func TestTankBelievesTheLowerCount(t *testing.T) {
	reading := func(remaining, later, near float64) *sample {
		return &sample{Reading: quota.Reading{Remaining: remaining}, later: later, near: near}
	}
	for name, c := range map[string]struct {
		then  func(*tank)
		level float64
	}{
		"it does not overflow":         {func(k *tank) { k.refill(500) }, 100},
		"a send is charged":            {func(k *tank) { k.spend(8) }, 42},
		"later sends are replayed":     {func(k *tank) { k.anchor(reading(40, 10, 0), 1) }, 30},
		"and the strangers' with them": {func(k *tank) { k.anchor(reading(40, 10, 0), 3) }, 8},
		"so is the refill since":       {func(k *tank) { k.refill(5); k.anchor(reading(40, 10, 0), 1) }, 35},
		"a rise is believed":           {func(k *tank) { k.anchor(reading(80, 0, 0), 1) }, 80},
		"unless order can explain it":  {func(k *tank) { k.anchor(reading(80, 0, 30), 1) }, 50},
		"an old reading only lowers":   {func(k *tank) { k.limitTo(reading(20, 0, 0)); k.limitTo(reading(90, 0, 0)) }, 20},
	} {
		k := tank{size: 100, told: 50, counted: 50}
		c.then(&k)
		expectNear(t, name, k.level(), c.level, 0)
	}
}

func TestWindowFindsItsEndOnOurClock(t *testing.T) {
	instant := func(date time.Time, reset, grain time.Duration) quota.Reading {
		return quota.Reading{Reset: reset, Grain: grain, At: date.Add(reset), Date: date}
	}
	for name, c := range map[string]struct {
		reading quota.Reading
		end     span
	}{
		"a wait in seconds":       {coarse(100, 50, 30*sec), span{39, 40.1}},
		"a wait in milliseconds":  {precise(100, 50, 30*sec), span{39.999, 40.1}},
		"an instant":              {instant(time.Unix(1.8e9, 0), 30*sec, ms), span{39.201, 40.101}},
		"on a clock decades slow": {instant(time.Unix(1e9, 0), 30*sec, ms), span{39.201, 40.101}},
		"perhaps rounded down":    {instant(time.Unix(1.8e9, 0), 30*sec, sec), span{40.2, 41.1}},
		"likewise a short window": {instant(time.Unix(1.8e9, 0), 5*sec, sec), span{15.2, 16.1}},
	} {
		end := new(window).endOf(sentAt(10, c.reading))
		expectNear(t, name+": the earliest end", end.from, c.end.from, 1e-6)
		expectNear(t, name+": the latest end", end.to, c.end.to, 1e-6)
	}
}

func TestShortWindowAllowsForRoundingOnceItHasResetLate(t *testing.T) {
	var w window
	date := time.Unix(1.8e9, 0)
	reading := quota.Reading{Reset: 2 * sec, Grain: sec, At: date.Add(2 * sec), Date: date}
	expectNear(t, "at first, the end", w.endOf(sentAt(10, reading)).to, 12.1, 1e-6)
	reading.Reset, reading.Date = 0, reading.At
	expectNear(t, "when a call sent just after it is still counted, the end", w.endOf(sentAt(12.11, reading)).to, 13.1, 1e-6)
}

func TestWindowNarrowsItsEndAndRefillsThere(t *testing.T) {
	w, k := window{end: span{39, 41}, period: 30}, tank{size: 100}
	if !w.place(span{39.5, 42}) || !w.place(span{38, 40}) || w.place(span{69, 70}) || w.end != (span{39.5, 40}) {
		t.Fatalf("the end is %v, want 39.5 to 40", w.end)
	}
	if w.advance(&k, 39.9) || k.level() != 0 {
		t.Error("it refilled while the end was in doubt")
	}
	if !w.advance(&k, 40) || k.level() != 100 || w.end != (span{to: 70}) {
		t.Errorf("after the end it holds %v until %v, want 100 until a guess of 70", k.level(), w.end)
	}
}

func TestShapeJudge(t *testing.T) {
	for name, c := range map[string]struct {
		first, second *sample
		was, is       quota.Shape
	}{
		"the reset draws nearer":      {sentAt(1, coarse(100, 90, 50*sec)), sentAt(11, coarse(100, 70, 40*sec)), quota.Bucket, quota.Window},
		"the reset moves away":        {sentAt(1, coarse(100, 90, 6*sec)), sentAt(2, coarse(100, 70, 18*sec)), quota.Window, quota.Bucket},
		"a new window":                {sentAt(1, coarse(100, 0, 5*sec)), sentAt(7, coarse(100, 99, 59*sec)), quota.Window, quota.Window},
		"a bucket that refills":       {sentAt(1, coarse(100, 10, 54*sec)), sentAt(11, coarse(100, 26, 44*sec)), quota.Bucket, quota.Bucket},
		"whole, yet far below limit":  {sentAt(1, coarse(6000, 90, sec)), sentAt(5, coarse(6000, 80, sec)), quota.Window, quota.Bucket},
		"another limit shows nothing": {sentAt(1, coarse(100, 90, 6*sec)), sentAt(2, coarse(200, 70, 18*sec)), quota.Window, quota.Window},
		"no reset":                    {sentAt(1, coarse(100, 90, 6*sec)), sentAt(2, coarse(100, 89, quota.NoReset)), quota.Window, quota.Bucket},
	} {
		var j shapeJudge
		if got := j.judge(c.second, j.judge(c.first, c.was, 100), 100); got != c.is {
			t.Errorf("%s: got shape %d, want %d", name, got, c.is)
		}
	}
}

func TestChargeIsTheDrainForEachSend(t *testing.T) {
	type stretch struct{ sends, drain float64 }
	for name, c := range map[string]struct {
		history []stretch
		near    float64
		proven  float64
	}{
		"nothing yet":           {nil, 0, 1},
		"alone":                 {[]stretch{{50, 1}}, 0, 1},
		"one of eight":          {[]stretch{{50, 8}}, 0, 8},
		"the others have left":  {[]stretch{{50, 8}, {200, 1}}, 0, 1},
		"a rounding error":      {[]stretch{{1, 3}}, 0, 1},
		"a burst, out of order": {[]stretch{{5, 4}}, 20, 1},
	} {
		var ch charge
		for _, s := range c.history {
			for range int(s.sends) {
				ch.add(s.drain, 1, c.near, 0.1, 0.1)
			}
		}
		expectNear(t, name, ch.proven(), c.proven, 1e-9)
	}
}

func TestTrust(t *testing.T) {
	type step func(*trust)
	times := func(n int, p pass) step {
		return func(tr *trust) {
			for range n {
				tr.passed(p)
			}
		}
	}
	unheard := func(n int, sent seconds, probe bool) step {
		return func(tr *trust) {
			for range n {
				tr.missed(sent, probe)
			}
		}
	}
	refused := func(tr *trust) { tr.refused(0) }
	low := pass{remaining: 1, shape: quota.Bucket, holding: true}
	for name, c := range map[string]struct {
		steps []step
		muted bool
	}{
		"the last calls of a quota":        {[]step{times(emptyRun-1, pass{})}, false},
		"calls pass on an empty quota":     {[]step{times(emptyRun, pass{})}, true},
		"but a refusal has vouched for it": {[]step{refused, times(100, pass{})}, false},
		"though not for good":              {[]step{refused, times(emptyRun, pass{now: vouchFor})}, true},
		"a probe passes":                   {[]step{refused, times(1, pass{probe: true})}, true},
		"a refusal bears it out":           {[]step{times(emptyRun, pass{}), refused}, false},
		"a window is stuck":                {[]step{times(stuckRun, pass{remaining: 5})}, true},
		"and then moves":                   {[]step{times(stuckRun, pass{remaining: 5}), times(1, pass{remaining: 4})}, false},
		"a bucket is always full":          {[]step{times(100, pass{remaining: 99, shape: quota.Bucket})}, false},
		"a bucket at a steady pace":        {[]step{times(1, pass{remaining: 2}), times(100, low)}, false},
		"a bucket ran low without moving":  {[]step{times(emptyRun, low)}, true},
		"a few answers do not mention it":  {[]step{unheard(unheardRun-1, 1, false)}, false},
		"many do not":                      {[]step{unheard(unheardRun, 1, false)}, true},
		"none has for long":                {[]step{unheard(1, probeAfter, false)}, true},
		"a probe's does not":               {[]step{unheard(1, 1, true)}, true},
	} {
		var tr trust
		for _, s := range c.steps {
			s(&tr)
		}
		if tr.muted != c.muted {
			t.Errorf("%s: muted is %t", name, tr.muted)
		}
	}
}

func TestBurstCountsTheCallsThatCanChangePlaces(t *testing.T) {
	var b burst
	for range 20 {
		b.add(1, 0.1)
	}
	expectNear(t, "in a burst of 20", b.others(), 19, 0)
	b.add(1.7, 0.1)
	expectNear(t, "while its answers may be out", b.others(), 19, 0)
	b.add(10, 0.1)
	expectNear(t, "long after", b.others(), 0, 1e-6)
}

func TestServiceIsTheMeanAndTwoDeviations(t *testing.T) {
	var s service
	for i := range 64 {
		s.add(float64(1 + 2*(i%2)))
	}
	expectNear(t, "for 1 and 3 in turn", s.slow(), 4, 1e-9)
	for range 1000 {
		s.add(0.5)
	}
	expectNear(t, "once the server is quick", s.slow(), 0.5, 0.01)
}
