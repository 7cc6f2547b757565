package fallback

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/rewrite"
)

// target is a Target that has been parsed, and shares nothing with its config.
type target struct {
	rule    rewrite.Rule
	timeout time.Duration
	answer  Answer
}

func compile(given []Target) []target {
	if len(given) == 0 {
		given = []Target{{}}
	}
	targets := make([]target, len(given))
	for i, t := range given {
		base, _ := rewrite.ParseBase(t.BaseURL)
		name := cmp.Or(t.Name, t.Scope)
		if name == "" && base != nil {
			name = base.Host
		}
		if name == "" {
			name = "target-" + strconv.Itoa(i+1)
		}
		targets[i] = target{
			rule: rewrite.Rule{
				Base: base, Header: rewrite.Canonical(t.Header), Keep: slices.Clone(t.Keep), Scope: t.Scope,
				Rewrite: t.Rewrite, RewriteBody: t.RewriteBody,
			},
			timeout: t.Timeout, answer: Answer{Target: keyed.Shorten(name), Degraded: i > 0},
		}
	}
	return targets
}

// visit is one call at one target. It is the context of what is sent there, so that when a redirect
// comes back as a new request, its Response leads to the target that gave it.
type visit struct {
	context.Context
	layer   *Layer
	target  *target
	home    *url.URL // as the caller gave it
	hasNext bool     // the call can go on to another target, or to the last resort
}

type visitKey struct{ *Layer }

func (v *visit) Value(key any) any {
	switch key {
	case visitKey{v.layer}:
		return v
	case choiceKey{}:
		return nil // the list was for this layer, not for another beneath it
	case layer.FallbackKey{}:
		if v.hasNext {
			return true
		}
	}
	return v.Context.Value(key)
}

func (v *visit) route() rewrite.Route {
	return rewrite.Route{Rule: &v.target.rule, ClientBase: v.layer.base, Home: v.home, MaxBody: v.layer.maxBody}
}

// sign makes sure that resp leads back to this visit, whatever the transport beneath left out.
func (v *visit) sign(sent *http.Request, resp *http.Response) {
	if v.layer.visitOf(resp) == nil {
		resp.Request = sent
	}
	complete(resp, sent)
}

func (l *Layer) visitOf(resp *http.Response) *visit {
	if resp.Request == nil {
		return nil
	}
	v, _ := resp.Request.Context().Value(visitKey{l}).(*visit)
	return v
}
