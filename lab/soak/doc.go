// Package soak sends calls through full stacks, over HTTP/1.1 and HTTP/2 with TLS, to a server that
// breaks in every way it can while callers cancel at random. The ordinary test run makes 20,000
// calls, and `make figures` makes a million.
package soak
