package learn

import "math"

// firstTerm is how long a finding of chance stands. One that is soon made again stands four times as long.
const firstTerm seconds = 30

// chance tells a limit's refusals from those that a server gives at any rate, for which slowing down does
// nothing. Each refusal is believed until they drag the rate down, or pacing seems futile. A trial then decides.
type chance struct {
	paced, refused, failed float64 // fading counts of the calls that kept to the pace

	found       float64 // the share that is put down to chance
	until, term seconds
}

func (c *chance) share(now seconds) float64 {
	if now > c.until {
		return 0
	}
	return c.found
}

// lapses reports, once, that a finding has run its term.
func (c *chance) lapses(now seconds) bool {
	lapsed := c.found > 0 && now > c.until
	if lapsed {
		c.found = 0
	}
	return lapsed
}

func (c *chance) countPaced() {
	const fade = 1 - 1.0/(2*mostOfTrial)
	c.paced, c.refused, c.failed = c.paced*fade+1, c.refused*fade, c.failed*fade
}

// passing is the share of paced calls that pass, by Laplace's rule of succession.
func (c *chance) passing() float64 { return (max(0, c.paced-c.refused-c.failed) + 1) / (c.paced + 2) }

// refusing is the share that are refused, likewise. The rest fail for other reasons.
func (c *chance) refusing() float64 { return (min(c.refused, c.paced) + 1) / (c.paced + 2) }

// isFutile reports whether pacing leaves over a third of the calls that do not fail refused, by more than a
// standard error. The first few are spent on finding any pace at all.
func (c *chance) isFutile() bool {
	return c.paced > patience && c.refusing()/(c.refusing()+c.passing()) > 1.0/3+0.5/math.Sqrt(c.paced)
}

// explains reports whether so many refusals among calls are within two standard deviations of what the paced
// calls predict. The prediction is beta-binomial, so it is wide while they are few.
func (c *chance) explains(refused, calls float64) bool {
	p := c.refusing()
	return refused-0.5 <= calls*p+2*math.Sqrt(calls*p*(1-p)*(1+calls/(c.paced+3)))
}

// find puts the paced calls' share of refusals down to chance, or as much of it as the trial bears out.
func (c *chance) find(now seconds, atMost float64) {
	if now > c.until+firstTerm {
		c.term = 0
	}
	c.term = min(max(firstTerm, 4*c.term), memory/2)
	c.found, c.until = min(c.refusing(), atMost), now+c.term
}
