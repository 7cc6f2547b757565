// Package interop runs the stack beside other parts of the net/http world: a reverse proxy, a forward
// proxy, oauth2 and otelhttp.
package interop
