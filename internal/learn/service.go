package learn

import "math"

// service follows how long the server takes to answer.
type service struct {
	mean, variance float64
	samples        float64
}

func (s *service) add(took seconds) {
	const memory = 64
	s.samples = min(s.samples+1, memory)
	diff := took - s.mean
	s.mean += diff / s.samples
	s.variance += (diff*(took-s.mean) - s.variance) / s.samples
}

// slow is a time within which nearly every answer comes.
func (s *service) slow() seconds { return s.mean + 2*math.Sqrt(s.variance) }
