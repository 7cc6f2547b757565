package redistest

import (
	"context"
	"net"
	"sync/atomic"
	"time"
)

// Distant returns a dialer for a Redis client. Its connections add delay to each round trip, and count them.
func Distant(delay time.Duration, roundTrips *atomic.Int64) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &distantConn{Conn: conn, delay: delay, roundTrips: roundTrips}, nil
	}
}

type distantConn struct {
	net.Conn
	delay      time.Duration
	roundTrips *atomic.Int64
	asked      atomic.Bool
}

func (c *distantConn) Write(p []byte) (int, error) {
	c.asked.Store(true)
	return c.Conn.Write(p)
}

func (c *distantConn) Read(p []byte) (int, error) {
	if c.asked.Swap(false) {
		c.roundTrips.Add(1)
		time.Sleep(c.delay)
	}
	return c.Conn.Read(p)
}
