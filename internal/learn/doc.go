// Package learn estimates a server's limits from its answers. It knows nothing of queues, locks, vendors or
// header syntax, and reads no clock. Nothing in it is safe for concurrent use.
//
// It has two halves, for the two things that a server can say. Each file states its control law.
//
// An [Estimator] follows a count that the headers state, of requests or of tokens. It does not ask which
// algorithm the server runs. It spends what it is sure of, measures what comes back (refill.go, reset.go,
// turnover.go), and slows down when other clients drain the same count (crowd.go). It disregards a count that
// never moves (stale.go), and calls that never reached it (failures.go). [Quota] holds one for each count in an
// answer, unless that proves to be many (partition.go), and [Coverage] says which calls it applies to.
//
// A [Throttle] works from refusals alone. It finds a rate (pacer.go) or a cap on calls in flight (cap.go). It
// begins when they are dense (run.go), and allows for those that come at any rate (chance.go, trial.go).
// [Blame] says which calls it applies to, and tests how far a stated pause reaches (reach.go).
package learn
