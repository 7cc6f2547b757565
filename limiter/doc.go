// Package limiter makes calls wait their turn, so that a quota is used and not hit.
//
//   - [New] holds calls to a rate that you know: for the whole client, for each host, credential or
//     tenant, or, with a [Store], for a whole fleet of processes.
//   - [NewConcurrency] caps the calls in flight, until their response bodies end.
//   - [NewAdaptive] learns a server's quota from its answers.
//
// Limiters in one chain admit a call together, when it is sent, so a call that waits holds nothing.
// Calls go in order of [WithPriority], and tenants get fair shares. Under lasting overload the newest
// call goes first. A call that cannot finish in time is not sent: it gets a [transport.Refusal] that
// says when to come back, and wraps [ErrLimited], [ErrQueueFull] or [ErrTooLarge].
//
// A limiter has no goroutine of its own, and needs no closing.
package limiter
