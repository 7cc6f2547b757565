// Package fallback keeps answering when a provider does not. It tries an ordered list of targets,
// each a rewrite of the caller's request, and then a last resort: a function that makes an answer.
//
// It moves on when a target is unreachable, failing, throttled, out of credit, too slow or refused
// locally, and not after the caller's own mistake. A write that may have run goes nowhere else unless
// it is [transport.RepeatAnywhere]. One origin's credentials and cookies never reach another.
//
// The layer belongs outside retries, in steady.Config.PerCall, so that each target has its own
// retries, breaker and quota. A layer that adds a credential, such as oauth2.Transport, belongs
// outside this one: beneath it, it would add that credential for every target.
package fallback

import (
	"cmp"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/rewrite"
	"github.com/steady/steady/transport"
)

const layerName = "fallback"

// Layer is the fallback layer. It keeps no state: a breaker beneath it is what remembers that a
// target is down.
type Layer struct {
	base       *url.URL // nil covers every request
	configured choice
	lastResort func(*http.Request) (*http.Response, error)
	alsoFailed func(*http.Response, []byte) bool
	maxBody    int64
}

// New returns a fallback layer. It panics if cfg is not valid.
func New(cfg Config) *Layer {
	check.Must(cfg.Validate())
	base, _ := rewrite.ParseBase(cfg.BaseURL)
	return &Layer{
		base:       base,
		configured: choice{targets: compile(cfg.Targets)},
		lastResort: cfg.LastResort,
		alsoFailed: cfg.AlsoFailed,
		maxBody:    cmp.Or(cfg.MaxBody, reqbody.DefaultLimit),
	}
}

var _ transport.Middleware = (*Layer)(nil)

// Wrap implements [transport.Middleware].
func (l *Layer) Wrap(next http.RoundTripper) http.RoundTripper {
	return &roundTripper{Layer: l, Inner: layer.Over(attempt.Guard(layer.Over(next).Next))}
}

type roundTripper struct {
	*Layer
	layer.Inner
}

func (t *roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Response != nil {
		return t.follow(req)
	}
	if _, covered := rewrite.PathWithin(t.base, req.URL); !covered {
		return t.Next.RoundTrip(req)
	}
	chosen, ok := req.Context().Value(choiceKey{}).(*choice)
	if !ok {
		chosen = &t.configured
	}
	if chosen.err != nil {
		return layer.Fail(req, chosen.err)
	}
	if chosen.needsBase && t.base == nil {
		return layer.Fail(req, errNoBase)
	}
	if err := layer.UnknownOutcome(req.Context()); err != nil && len(chosen.targets) > 1 && transport.RepeatableOf(req) != transport.RepeatAnywhere {
		return layer.Fail(req, err) // any of the targets may have run the earlier call
	}

	c, out := t.newCall(layer.TrackWaits(req))
	defer c.end()
	for i := range chosen.targets {
		if !c.try(out, &chosen.targets[i], len(chosen.targets)-1-i) {
			return c.finish()
		}
		if out = c.again(); out == nil {
			return c.finish()
		}
	}
	c.askLastResort(out)
	return c.finish()
}
