package modelcheck

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"
)

const storeTimeout = 250 * time.Millisecond

var errStore = errors.New("no reply from the store")

// process is one life of one replica. It is its own link to the store, an idem.Store, and to the server.
type process struct {
	*world
	client      *http.Client
	life        context.Context
	kill        context.CancelFunc
	cutOffUntil time.Time // guarded by the world's lock
}

func (p *process) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	c, _ := ctx.Value(callKey{}).(*call)
	if p.life.Err() != nil || c != nil && p.fault(c, 0.5, "connection refused") != "" {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	conn := p.server.connect()
	context.AfterFunc(p.life, func() { _ = conn.Close() })
	return conn, nil
}

func (p *process) Load(ctx context.Context, key string) (value []byte, left time.Duration, err error) {
	c := ctx.Value(callKey{}).(*call)
	var (
		read     []byte
		readLeft time.Duration
	)
	if err := p.exchange(ctx, c, func() { read, readLeft, _ = p.data.Load(ctx, key) }); err != nil {
		return nil, 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c.readStore = true
	if writer := p.writers[string(read)]; writer != nil {
		c.saw = append(c.saw, writer)
	}
	return read, readLeft, nil
}

func (p *process) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	c := ctx.Value(callKey{}).(*call)
	var swapped bool
	err := p.exchange(ctx, c, func() {
		if swapped, _ = p.data.Swap(ctx, key, old, next, ttl); swapped && len(next) > 1 && next[1] == 'R' {
			p.writers[string(next)] = c
		}
	})
	return err == nil && swapped, err
}

// exchange is one round trip, in which the store runs command under the world's lock, or runs it late,
// or twice, or never.
func (p *process) exchange(ctx context.Context, c *call, command func()) error {
	p.mu.Lock()
	reachable := p.life.Err() == nil && time.Now().After(p.cutOffUntil)
	p.mu.Unlock()
	fault := "command lost"
	if reachable {
		fault = p.fault(c, 0.3, "command lost", "store's reply lost", "command late", "command repeated")
	}
	oneWay, late := pick(p.world, 100*time.Microsecond, 3*time.Millisecond, 40*time.Millisecond), pick(p.world, time.Second, 20*time.Second)
	replied := make(chan struct{})
	go func() {
		arrive := func(after time.Duration) {
			time.Sleep(after)
			p.mu.Lock()
			defer p.mu.Unlock()
			command()
		}
		switch fault {
		case "command lost":
		case "store's reply lost":
			arrive(oneWay)
		case "command late":
			arrive(late)
		case "command repeated":
			arrive(oneWay)
			fallthrough
		default:
			arrive(oneWay)
			time.Sleep(oneWay)
			close(replied)
		}
	}()
	select {
	case <-replied:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(storeTimeout):
		return errStore
	}
}
