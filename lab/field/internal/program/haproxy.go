package program

import (
	"fmt"
	"testing"
)

// StartHAProxy runs HAProxy with one HTTP proxy that has the directives, and returns its URL.
func StartHAProxy(t testing.TB, directives string) string {
	t.Helper()
	dir, addr := t.TempDir(), loopback(FreePort(t))
	config := write(t, dir, "haproxy.cfg", fmt.Sprintf(`global
  maxconn 1000
  nbthread 1
listen proxy
  mode http
  bind %s
  timeout connect 5s
  timeout client 1m
  timeout server 1m
  %s
`, addr, directives))
	run(t, dir, listens(addr), "haproxy", "-db", "-f", config)
	return "http://" + addr
}
