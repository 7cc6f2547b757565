package learn

import "github.com/steady/steady/internal/quota"

// shapeJudge finds out whether a quota is a bucket or a window, since servers borrow one another's
// headers. As the count falls, a window's reset draws nearer and a bucket's moves away.
type shapeJudge struct {
	base   sample  // an earlier reading, kept until a later one tells against it
	lowest float64 // that has remained since
}

// judge returns the shape that s proves, or else current. Samples must come in order of sending.
func (j *shapeJudge) judge(s *sample, current quota.Shape, size float64) quota.Shape {
	if s.Reset == quota.NoReset {
		return quota.Bucket // there is no end to wait for
	}
	base := &j.base
	least, most := s.untilReset()
	baseLeast, baseMost := base.untilReset()
	moved := s.sent+least > base.arrived+baseMost
	rose := s.roseFrom(j.lowest, size)
	j.lowest = min(j.lowest, s.Remaining)
	switch {
	case base.seq == 0 || base.Reset == quota.NoReset || base.Limit != s.Limit:
	case s.Remaining < base.Remaining-s.near && most < baseLeast && !moved:
		current = quota.Window
	case moved && s.arrived < base.sent+baseLeast: // before the reset had come
		current = quota.Bucket
	case (moved || rose) && s.arrived+most < base.sent+baseLeast+s.Period.Seconds()/2: // by much less than a period
		current = quota.Bucket
	case moved && most <= 3 && size < s.Limit/8: // it is whole again and again, yet never near its limit
		current = quota.Bucket
	case !moved:
		return current
	}
	j.base, j.lowest = *s, s.Remaining
	j.base.Name, j.base.Resource = "", "" // they would keep the headers alive
	return current
}
