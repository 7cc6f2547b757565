// Package redisstore keeps the state of the limiter and of duplicate suppression in Redis, so that a
// fleet of processes acts as one.
//
// Each store takes any go-redis client: single, failover or cluster. The client stays yours to close.
// Every decision is one atomic script that runs on Redis's clock, keeps to one cluster slot, and does
// no harm if go-redis sends it twice. Every key expires.
//
// Calls that overlap share round trips, and each round trip has a short timeout.
// What happens to an HTTP call when Redis is slow or down is set on the layer that uses the store.
package redisstore
