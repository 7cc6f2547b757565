// Package limiters runs the default stack against server-side limiters that other people wrote, beside a plain
// client and go-retryablehttp. The limiters run in this process, in virtual time. Those that need sockets are in
// lab/field/limiters.
package limiters
