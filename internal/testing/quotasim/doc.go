// Package quotasim holds the simulations of the adaptive limiter, as tests. Each draws a server and a
// load from a seed, plays them against the default stack in virtual time, and compares the result
// with that of a client that knows the quota.
package quotasim
