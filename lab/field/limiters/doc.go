// Package limiters runs the default stack against the limiters of a real nginx, over sockets and in real time,
// beside a plain client and go-retryablehttp.
package limiters
