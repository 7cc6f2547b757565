package steadytest

import (
	"net/http"
	"strconv"
)

// Fault is a way for one request to go wrong. Errors come in the shape of the endpoint's vendor.
type Fault int

// The faults. Only LostReply, ErrorAfterWork and CutShort do the request's work.
const (
	// None is a healthy answer.
	None Fault = iota
	// Throttle is a 429 that will clear. Scripted, it names no wait.
	Throttle
	// SpentCredit is a 429 that will not clear.
	SpentCredit
	// BadRequest is a 400.
	BadRequest
	// ServerError is a 500.
	ServerError
	// Unavailable is a 503 that names no wait.
	Unavailable
	// Overloaded is Anthropic's 529, and a 503 from other vendors.
	Overloaded
	// OverloadedStream is a 200 whose only event is an overload error. Outside a stream it is Overloaded.
	OverloadedStream
	// Hang never answers, so the caller needs a deadline.
	Hang
	// LostReply does the work, then drops the connection.
	LostReply
	// ErrorAfterWork does the work, then answers 500.
	ErrorAfterWork
	// CutShort does the work, then drops the connection halfway through the body.
	CutShort
)

var faultNames = [...]string{
	None: "None", Throttle: "Throttle", SpentCredit: "SpentCredit", BadRequest: "BadRequest", ServerError: "ServerError",
	Unavailable: "Unavailable", Overloaded: "Overloaded", OverloadedStream: "OverloadedStream", Hang: "Hang",
	LostReply: "LostReply", ErrorAfterWork: "ErrorAfterWork", CutShort: "CutShort",
}

// String returns the name of the constant.
func (f Fault) String() string {
	if f < 0 || int(f) >= len(faultNames) {
		return "Fault(" + strconv.Itoa(int(f)) + ")"
	}
	return faultNames[f]
}

// Script makes the next requests meet these faults, one each, after any already scripted.
func (p *Provider) Script(faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.script = append(p.script, faults...)
}

// Everything stands for all models, and for the endpoints that have none, in [Provider.SetOutage].
const Everything = "*"

// SetOutage makes every request for a model meet fault. [None] ends the outage.
func (p *Provider) SetOutage(model string, fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outages[model] = fault
}

func (p *Provider) plannedFault(model string) (fault Fault) {
	if len(p.script) > 0 {
		fault, p.script = p.script[0], p.script[1:]
		return fault
	}
	if fault = p.outages[model]; fault != None {
		return fault
	}
	return p.outages[Everything]
}

func (p *Provider) randomFault() Fault {
	switch roll := p.random.Float64(); {
	case roll < p.cfg.ErrorRate:
		return ServerError
	case roll < p.cfg.ErrorRate+p.cfg.LostRate:
		return LostReply
	}
	return None
}

// dropConnection ends the handler with no further byte: net/http closes an HTTP/1 connection, and
// resets an HTTP/2 stream.
func dropConnection() { panic(http.ErrAbortHandler) }
