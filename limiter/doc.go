// Package limiter makes calls wait their turn, so that a quota is used and not hit.
//
//   - [New] holds calls to a rate that you know: for the whole client, for each host, credential or
//     tenant, or, with a [Store], for a whole fleet of processes.
//   - [NewConcurrency] caps the calls in flight, until their response bodies end.
//   - [NewAdaptive] learns a server's quota from its answers.
//
// Under each is the same bounded queue. Calls go in order of [WithPriority], and then of arrival. A
// call that cannot be served in time is not sent: it gets a [transport.Refusal] that says when to
// come back, and wraps [ErrLimited], [ErrQueueFull] or [ErrTooLarge].
//
// A limiter has no goroutine of its own, and needs no closing.
package limiter
