package testkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// Auditor is a base whose response bodies behave like net/http's, and which keeps track of them.
type Auditor struct {
	*Script
	IdleClosed atomic.Bool
	mu         sync.Mutex
	bodies     []*TrackedBody
}

// CloseIdleConnections sets IdleClosed.
func (a *Auditor) CloseIdleConnections() { a.IdleClosed.Store(true) }

// RoundTrip plays the next step.
func (a *Auditor) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.Script.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body := &TrackedBody{Reader: resp.Body, ctx: req.Context()}
	resp.Body, resp.ContentLength = body, -1
	if resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = trackedConn{body}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bodies = append(a.bodies, body)
	return resp, nil
}

// OpenBodies counts the response bodies that have not been closed.
func (a *Auditor) OpenBodies() (open int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, body := range a.bodies {
		if body.Closes.Load() == 0 {
			open++
		}
	}
	return open
}

// TrackedBody counts its closes, and cannot be read after one.
type TrackedBody struct {
	io.Reader
	ctx    context.Context
	Closes atomic.Int32
}

func (b *TrackedBody) usable() error {
	if b.Closes.Load() > 0 {
		return fmt.Errorf("used after Close: %w", io.ErrClosedPipe)
	}
	return b.ctx.Err()
}

func (b *TrackedBody) Read(p []byte) (int, error) {
	if err := b.usable(); err != nil {
		return 0, err
	}
	return b.Reader.Read(p)
}

// Close counts the call.
func (b *TrackedBody) Close() error { b.Closes.Add(1); return nil }

type trackedConn struct{ *TrackedBody }

func (c trackedConn) Write(p []byte) (int, error) { return len(p), c.usable() }

// Track replaces the body of req with one that counts its closes.
func Track(req *http.Request) *TrackedBody {
	body := &TrackedBody{Reader: req.Body, ctx: context.Background()}
	req.Body = body
	return body
}

// ErrBoom is the value with which tests panic on purpose.
var ErrBoom = errors.New("boom")

// RoundTripOrBoom is rt.RoundTrip, but returns a panic with ErrBoom as that error.
func RoundTripOrBoom(rt http.RoundTripper, req *http.Request) (resp *http.Response, err error) {
	defer func() {
		if reason := recover(); reason != nil {
			if reason != ErrBoom { //nolint:errorlint // any other panic is the layers' own
				panic(reason)
			}
			err = ErrBoom
		}
	}()
	return rt.RoundTrip(req)
}
