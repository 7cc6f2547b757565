package limiter

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

const adaptiveLayer = "adaptive"

// Adaptive learns a server's quota from its answers, and queues calls so that they pass. It keeps
// what it learns for each host, credential and [transport.WithScope]. Until a server signals a limit
// it keeps nothing, and nobody waits. Transports wrapped by one Adaptive share what it has learned.
type Adaptive struct {
	cfg      AdaptiveConfig
	limits   queue.Limits
	accounts *keyed.Map[*account]
	// signalled spares calls the hashing of their credentials until some server has stated a limit.
	signalled atomic.Bool
}

// NewAdaptive returns an Adaptive. It panics with the error of [AdaptiveConfig.Validate].
func NewAdaptive(cfg AdaptiveConfig) *Adaptive {
	check.Must(cfg.Validate())
	cfg.Dialects = slices.Clone(cfg.Dialects)
	a := &Adaptive{cfg: cfg, limits: queue.Limits{Layer: adaptiveLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue}}
	a.accounts = keyed.New(cfg.MaxKeys, a.newAccount, (*account).idle)
	return a
}

// Wrap returns a transport that sends through next at the pace that the server allows.
func (a *Adaptive) Wrap(next http.RoundTripper) http.RoundTripper {
	inner := layer.Over(next)
	if a.cfg.Disabled {
		return inner.Next
	}
	return &adaptiveTransport{inner, a}
}

// Snapshot returns the state of each quota, in order of host.
func (a *Adaptive) Snapshot() []transport.State {
	var states []transport.State
	for _, entry := range a.accounts.Entries() {
		states = entry.Value.appendStates(states, entry.Key.Name)
	}
	return states
}

type adaptiveTransport struct {
	layer.Inner
	adaptive *Adaptive
}

func (t *adaptiveTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.RoundTripGated(req, nil)
}

func (t *adaptiveTransport) RoundTripGated(req *http.Request, gate layer.Gate) (*http.Response, error) {
	if t.adaptive.signalled.Load() {
		if entry := t.adaptive.accounts.Find(accountKey(req)); entry != nil {
			defer entry.Release()
			return t.sendPaced(layer.TrackWaits(req), gate, entry.Value)
		}
	}
	resp, err := t.SendLast(req, gate)
	if err == nil && (resp.StatusCode >= http.StatusBadRequest || len(t.adaptive.cfg.Dialects) > 0 || quota.Stated(resp.Header) ||
		t.adaptive.signalled.Load()) {
		t.adaptive.hearUnpaced(req, resp)
	}
	return resp, err
}

func (t *adaptiveTransport) sendPaced(req *http.Request, gate layer.Gate, acct *account) (*http.Response, error) {
	id := endpoint.Of(req.Method, req.URL.Path)
	track := acct.trackOf(id)
	call := newPacedCall(id, track)
	defer call.release()
	admission, err := track.AdmitFrom(call, req, 1, gate)
	if err != nil {
		return nil, err
	}

	resp, err := t.SendLast(req, gate)
	if err != nil {
		if layer.TimedOut(req.Context()) {
			track.timedOut(time.Since(admission.At))
		}
		return nil, admission.Blame(req.Context(), err)
	}
	var room [quota.MaxReadings]quota.Reading
	heard := t.adaptive.listen(resp, room[:0])
	acct.hear(req, call, &heard)
	return resp, nil
}

func accountKey(req *http.Request) keyed.Key {
	return keyed.Key{Name: transport.ByHost(req), Scope: transport.Scope(req.Context()), Credential: keyed.Credential(req)}
}

// hearUnpaced takes in the answer to a call that left before anything was known of its account. The
// account is opened if the answer signals a limit.
func (a *Adaptive) hearUnpaced(req *http.Request, resp *http.Response) {
	var room [quota.MaxReadings]quota.Reading
	heard := a.listen(resp, room[:0])
	var entry *keyed.Entry[*account]
	if heard.Refused || heard.Pause > 0 || len(heard.Readings) > 0 {
		a.signalled.Store(true)
		entry = a.accounts.Acquire(accountKey(req))
	} else if a.signalled.Load() {
		entry = a.accounts.Find(accountKey(req))
	}
	if entry != nil {
		defer entry.Release()
		entry.Value.hear(req, &pacedCall{endpoint: endpoint.Of(req.Method, req.URL.Path)}, &heard)
	}
}

// answer is what a response says of the quota.
type answer struct {
	learn.Answer
	global bool // the pause covers every endpoint
	local  bool // it covers no other quota
}

func (a *Adaptive) listen(resp *http.Response, room []quota.Reading) answer {
	v := signal.Read(resp)
	heard := answer{global: v.Global || v.Kind == signal.Overloaded}
	if v.Kind == signal.Spent || v.Kind == signal.Oversized {
		return heard // no wait would clear it, so it holds nobody back
	}
	heard.Readings = appendReadings(room, resp.Header, a.cfg.Dialects)
	heard.Passed, heard.Refused = tookOn(resp.StatusCode, v.Kind), v.Kind == signal.Throttled
	heard.local = heard.Refused && quota.IsLocal(resp.Header)
	if heard.Refused || v.Kind == signal.Overloaded {
		heard.Pause = v.Wait
	}
	return heard
}

// tookOn reports whether the call got past the server's limits. One that found nothing did. One whose
// credentials were turned down may not have reached them.
func tookOn(status int, kind signal.Kind) bool {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return false
	}
	return status < http.StatusInternalServerError && (kind == signal.Final || kind == signal.Conflict)
}
