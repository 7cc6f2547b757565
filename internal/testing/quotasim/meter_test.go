package quotasim

import "math"

// seconds is a length of time, or a moment counted from the start of a run.
type seconds = float64

// plan is a server's quota.
type plan struct {
	rate   float64 // calls a second; 0 is no quota
	window bool    // the count starts again each span; otherwise a bucket holds a span's worth
	span   seconds
	phase  float64 // the part of the first window that is over when the run starts
	fine   float64 // the part of a call that a bucket charges for a refusal

	// From cutFrom to cutTo the rate is multiplied by cut.
	cut            float64
	cutFrom, cutTo seconds
}

func (p *plan) rateAt(now seconds) float64 {
	if p.cutFrom <= now && now < p.cutTo {
		return p.rate * p.cut
	}
	return p.rate
}

// meter enforces a plan.
type meter struct {
	plan
	at     seconds
	tokens float64 // of a bucket
	ends   seconds // of a window
	used   float64
}

// standing is what a server knows of its quota as it decides on a call.
type standing struct {
	admitted            bool
	limit, left         int
	period, whole, next seconds // the limit's; until the quota is whole; until a call would pass
}

func newMeter(p plan) *meter {
	return &meter{plan: p, tokens: math.Inf(1), ends: p.span * (1 - p.phase)}
}

// look returns the standing at now, which must never go back.
func (m *meter) look(now seconds) standing {
	if m.window {
		for ; now >= m.ends; m.ends += m.span {
			m.used = 0
		}
		size := math.Ceil(m.rateAt(m.ends-m.span) * m.span) // a window keeps the limit that it began with
		s := standing{limit: int(size), left: int(max(0, size-m.used)), period: m.span, whole: m.ends - now}
		if s.left == 0 {
			s.next = s.whole
		}
		return s
	}
	rate := m.rateAt(now)
	size := max(1, rate*m.span)
	m.tokens, m.at = min(size, m.tokens+rate*(now-m.at)), now
	return standing{
		limit: int(math.Round(rate * 60)), left: int(max(0, m.tokens)), period: 60,
		whole: (size - m.tokens) / rate, next: max(0, 1-m.tokens) / rate,
	}
}

func (m *meter) admit(now seconds) standing {
	if m.rate == 0 {
		return standing{admitted: true}
	}
	admitted := m.look(now).left > 0
	if admitted {
		m.tokens--
		m.used++
	} else {
		m.tokens = max(m.tokens-m.fine, -m.rateAt(now))
	}
	s := m.look(now)
	s.admitted = admitted
	return s
}

// informed is a client that knows the plan, and sends each call at the first moment that it would pass.
type informed struct {
	*meter
	now seconds
}

// send reports whether a call that is ready at from can be sent by latest, and if so sends it.
func (c *informed) send(from, latest seconds) bool {
	c.now = max(c.now, from)
	for c.rate > 0 && c.now <= latest {
		s := c.look(c.now)
		if s.left > 0 {
			break
		}
		c.now += min(s.next, 0.1) + 1e-9 // in steps, since the rate may change
	}
	return c.now <= latest && c.admit(c.now).admitted
}
