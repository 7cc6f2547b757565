// Package differential checks that the default stack is never worse than no library. Its tests draw a
// server, its troubles and its callers from a seed, play the same calls through steady and through a
// plain client in virtual time, and compare how many complete.
package differential
