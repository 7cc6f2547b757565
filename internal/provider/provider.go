// Package provider is the former name of the fake in package steadytest, which new tests use instead.
package provider

import "github.com/steady/steady/steadytest"

// See the types of the same names in steadytest.
type (
	Config   = steadytest.Config   // Config is steadytest's.
	Provider = steadytest.Provider // Provider is steadytest's.
	Fault    = steadytest.Fault    // Fault is steadytest's.
	Hints    = steadytest.Hints    // Hints is steadytest's.
	Ledger   = steadytest.Ledger   // Ledger is steadytest's.
	Usage    = steadytest.Usage    // Usage is steadytest's.
)

// See the constants of the same names in steadytest.
const (
	None             = steadytest.None
	Throttle         = steadytest.Throttle
	SpentCredit      = steadytest.SpentCredit
	BadRequest       = steadytest.BadRequest
	ServerError      = steadytest.ServerError
	Unavailable      = steadytest.Unavailable
	Overloaded       = steadytest.Overloaded
	OverloadedStream = steadytest.OverloadedStream
	Hang             = steadytest.Hang
	LostReply        = steadytest.LostReply
	ErrorAfterWork   = steadytest.ErrorAfterWork
	CutShort         = steadytest.CutShort
	Everything       = steadytest.Everything
	QuotaHeaders     = steadytest.QuotaHeaders
	RetryAfter       = steadytest.RetryAfter
	Bare             = steadytest.NoHints
)

// See steadytest.NewProvider and steadytest.Answer.
var (
	New    = steadytest.NewProvider
	Answer = steadytest.Answer
)
