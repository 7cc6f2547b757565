package pool

// Lanes and Pins count the state that must stay bounded.
func (p *Pool) Lanes() int { return len(p.lanes) }
func (p *Pool) Pins() int  { return len(p.pins.newer) + len(p.pins.older) }
