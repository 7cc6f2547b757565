package steadytest

import "maps"

// Ledger is what a provider has done.
type Ledger struct {
	// Requests counts all that arrived, Throttled the 429s that would clear, Lost the replies that
	// were dropped or cut, and Failed every other fault.
	Requests, Throttled, Lost, Failed int
	// Replays counts the answers served from an idempotency key's record.
	Replays int

	// Effects is how often each write ran. An order or payment is listed by its order. A write to a
	// [Config.Handler] is listed by its method, its path and query, and any body, with spaces between
	// them. Duplicates sums the runs after each one's first.
	Effects    map[string]int
	Duplicates int

	// Billed is the work done for each model. Reported is the part whose usage was sent to a client:
	// it leaves out lost replies, and chat streams that did not ask for their usage.
	Billed, Reported map[string]Usage
}

// Usage counts tokens in one way for all vendors: Cached is part of Input, and Reasoning of Output.
type Usage struct {
	Requests, Input, Output, Cached, Reasoning int
}

func (u Usage) plus(v Usage) Usage {
	return Usage{u.Requests + v.Requests, u.Input + v.Input, u.Output + v.Output, u.Cached + v.Cached, u.Reasoning + v.Reasoning}
}

// Ledger returns a copy of the ledger.
func (p *Provider) Ledger() Ledger {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.ledger
	l.Effects, l.Billed, l.Reported = maps.Clone(l.Effects), maps.Clone(l.Billed), maps.Clone(l.Reported)
	return l
}

func (l *Ledger) count(fault Fault) {
	l.Requests++
	switch fault {
	case None:
	case Throttle:
		l.Throttled++
	case LostReply, CutShort:
		l.Lost++
	default:
		l.Failed++
	}
}

// bill enters the work of x, before its answer is written so that a client never sees a stale ledger.
func (p *Provider) bill(x *exchange, u Usage, reported bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ledger.Billed[x.model] = p.ledger.Billed[x.model].plus(u)
	if reported && x.fault == None {
		p.ledger.Reported[x.model] = p.ledger.Reported[x.model].plus(u)
	}
}
