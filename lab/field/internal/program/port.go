package program

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
)

// These ports lie below those that systems give to outgoing connections, so none of those takes a
// server's port while it restarts.
const (
	firstPort = 20000
	portCount = 12000
)

var (
	portOffset = rand.Int64N(portCount) // keeps test processes apart
	portsTried atomic.Int64
)

// FreePort returns a port of 127.0.0.1 that nothing listens on, and a different one each time.
func FreePort(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := strconv.FormatInt(firstPort+(portOffset+portsTried.Add(1))%portCount, 10)
		if l, err := net.Listen("tcp", loopback(port)); err == nil {
			must(t, l.Close())
			return port
		}
	}
	t.Fatal("found no free port")
	return ""
}

func loopback(port string) string { return net.JoinHostPort("127.0.0.1", port) }
