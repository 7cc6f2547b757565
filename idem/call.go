package idem

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// call is one keyed write on its way through a Dedupe.
type call struct {
	*Dedupe
	req        *http.Request
	key        string // in the store
	payload    digest // covers the key too
	repeatable bool

	store   Store
	began   time.Time
	mayWait time.Duration
	seen    *record // the latest known for the key; nil if the key was free, or is not known
}

func (d *Dedupe) newCall(req *http.Request, from source) (*call, error) {
	out, whole, err := d.contentDigest(req, dedupeLayer)
	if err != nil {
		return nil, err
	}
	var name digest
	switch from {
	case operation:
		name = operationDigest(req)
	case ownHeader:
		name = hashOf("header", d.ownKey(req), endpointDigest(req).raw())
	default:
		name = whole
	}
	key := hashOf("key", name.raw(), d.callerDigest(req).raw())
	return &call{
		Dedupe: d, req: out,
		key: hex.EncodeToString(key[:]), payload: hashOf("payload", name.raw(), whole.raw()),
		repeatable: d.cfg.RepeatWrites || repeatsSafely(req, from),
		store:      d.cfg.Store, began: time.Now(), mayWait: layer.MayWait(req.Context(), d.cfg.MaxWait),
	}, nil
}

// repeatsSafely reports whether req may follow a duplicate that may have run. Its own header counts
// only if that is what made them duplicates: stripe-go gives each replica a different random key.
func repeatsSafely(req *http.Request, from source) bool {
	bare := *req
	bare.Header = nil
	return from == ownHeader || transport.RepeatableOf(&bare) != transport.RepeatNever
}

// send makes the upstream call, and sees that its lease ends in what the duplicates should be told.
func (c *call) send(next http.RoundTripper, l *lease) (*http.Response, error) {
	end := l.inDoubt(0) // should next panic
	recording := false
	defer func() {
		if !recording {
			l.end(end)
		}
	}()
	resp, err := c.sendIfWanted(next)
	outcome := transport.OutcomeOf(resp, err)
	status := layer.Status(resp)
	switch {
	case !outcome.MayHaveRun && c.seen == nil:
		end = nil
	case !outcome.MayHaveRun: // the doubt that this call took over still stands
		end, outcome.MayHaveRun = l.inDoubt(c.seen.status), true
	case isAnswer(status) && !layer.IsLastResort(resp) && resp.ContentLength <= c.cfg.MaxAnswer:
		resp, recording = recordAnswer(resp, l), true
	default:
		end = l.inDoubt(status)
	}
	return outcome.Record(resp, err)
}

func (c *call) sendIfWanted(next http.RoundTripper) (*http.Response, error) {
	if err := context.Cause(c.req.Context()); err != nil {
		return layer.Fail(c.req, err)
	}
	if c.seen == nil {
		return attempt.Send(next, c.req)
	}
	return attempt.Send(next, c.req.WithContext(layer.WithDoubt(c.req.Context(), c.refusal(ErrOutcomeUnknown))))
}

// fail ends a call that is not sent. Its outcome speaks for its duplicates too, since a caller who
// heard that nothing had run would try again under a new id.
func (c *call) fail(err error) (*http.Response, error) {
	outcome := transport.Outcome{MayHaveRun: c.seen != nil || errors.Is(err, ErrInProgress) || errors.Is(err, ErrBadRecord)}
	if cause := context.Cause(c.req.Context()); cause != nil && errors.Is(err, cause) {
		return outcome.Record(layer.Fail(c.req, err))
	}
	return outcome.Record(layer.Refuse(c.req, c.refusal(err)))
}

func (c *call) refusal(err error) *transport.Refusal {
	refusal := &transport.Refusal{Layer: dedupeLayer, Key: transport.ByHost(c.req), Err: err}
	if errors.Is(err, ErrInProgress) || errors.Is(err, ErrStoreDown) {
		refusal.RetryAfter = time.Second
	}
	return refusal
}
