// Package modelcheck has a seeded, randomised check of the promise that no write takes effect twice.
//
// Each seed runs a small fleet in virtual time: callers that repeat one another's orders, replicas that
// crash, a store that fails, and a server that loses replies. Every replica has a whole stack over
// net/http. The server's ledger is then held against what the callers were told.
//
// A seed fixes the fleet, the orders and the schedule of faults. Goroutines and backoff add their own
// randomness, so a failure prints the history of its order. To run more seeds:
//
//	go test ./internal/testing/modelcheck -seeds 5000
package modelcheck
