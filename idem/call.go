package idem

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// call is one keyed write on its way through a Dedupe.
type call struct {
	*Dedupe
	req        *http.Request
	key        string // in the store
	payload    digest // covers the key too
	account    account
	repeatable bool // by its method, RepeatWrites or transport.WithRepeatable
	// byOwnKey is set if the request's own header made it a duplicate, so that the server would see the
	// same key again. Any other header is no help: stripe-go gives each replica a different random key.
	byOwnKey bool

	gate    *layer.Gate
	store   Store
	began   time.Time
	mayWait time.Duration
	keyView
	waitedForDuplicate bool // for its timeline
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
	if n := earlierVisits(req, from); n > 0 {
		name = hashOf("revisit", name.raw(), strconv.Itoa(n))
	}
	key := hashOf("key", name.raw(), d.callerDigest(req).raw())
	return &call{
		Dedupe: d, req: out,
		key: hex.EncodeToString(key[:]), payload: hashOf("payload", name.raw(), whole.raw()),
		account: d.accountOf(req), repeatable: d.cfg.RepeatWrites || repeatsWithoutKey(req), byOwnKey: from == ownHeader,
		store: d.cfg.Store, began: time.Now(), mayWait: layer.MayWait(req.Context(), d.cfg.MaxWait),
	}, nil
}

// earlierVisits counts the earlier hops of a redirected call that had the same key as req, as when a server
// redirects a POST to https or to another query. The count goes into the key. Without it, req would find
// the stored redirect, and loop.
func earlierVisits(req *http.Request, from source) (n int) {
	for hop := req.Response; hop != nil && hop.Request != nil && hop.Request.URL != nil; hop = hop.Request.Response {
		was := hop.Request.URL
		sameContent := was.Scheme == req.URL.Scheme && was.RawQuery == req.URL.RawQuery
		if endpointDigest(hop.Request) == endpointDigest(req) && (from != content || sameContent) {
			n++
		}
	}
	return n
}

func repeatsWithoutKey(req *http.Request) bool {
	bare := *req
	bare.Header = nil
	return transport.RepeatableOf(&bare) != transport.RepeatNever
}

// send makes the upstream call. It then replaces the lease with what the duplicates should find: the
// answer, a free key, or an unknown outcome.
func (c *call) send(next http.RoundTripper, l *lease) (*http.Response, error) {
	end := l.unknownOutcome(0) // in case next panics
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
	case !outcome.MayHaveRun:
		end = l.recordIfUnused()
		outcome.MayHaveRun = end != nil
	case isAnswer(status) && !layer.IsLastResort(resp) && resp.ContentLength <= c.cfg.MaxAnswer && signal.Read(resp).Kind == signal.Final:
		resp, recording = recordAnswer(resp, l), true
	default:
		end = l.unknownOutcome(status)
	}
	return outcome.Record(resp, err)
}

func (c *call) sendIfWanted(next http.RoundTripper) (*http.Response, error) {
	if err := layer.Cause(c.req.Context()); err != nil {
		return layer.Fail(c.req, err)
	}
	req := c.req
	if c.seen != nil {
		req = req.WithContext(layer.WithUnknownOutcome(req.Context(), c.refusal(ErrOutcomeUnknown)))
	}
	resp, err := attempt.Send(next, req)
	if c.endedBy(err) && !transport.OutcomeOf(nil, context.Cause(req.Context())).MayHaveRun {
		// An errgroup cancels with another call's error, whose proof that nothing ran is not about this call.
		return transport.Outcome{Attempts: max(1, transport.OutcomeOf(nil, err).Attempts), MayHaveRun: true}.Record(nil, err)
	}
	return resp, err
}

func (c *call) endedBy(err error) bool { return layer.EndedBy(c.req.Context(), err) }

// fail ends a call that is not sent. It reports MayHaveRun if a duplicate may have run, since a caller who
// was told that nothing had run would try again under a new id.
func (c *call) fail(err error) (*http.Response, error) {
	outcome := transport.Outcome{MayHaveRun: c.seen != nil || errors.Is(err, ErrInProgress) || errors.Is(err, ErrBadRecord)}
	if c.endedBy(err) {
		return outcome.Record(layer.Fail(c.req, layer.Cause(c.req.Context())))
	}
	return outcome.Record(layer.Refuse(c.req, c.refusal(err)))
}

func (c *call) refusal(err error) *transport.Refusal {
	refusal := &transport.Refusal{Layer: dedupeLayer, Key: transport.ByHost(c.req), Err: err}
	if errors.Is(err, ErrInProgress) || errors.Is(err, ErrStoreDown) {
		var full fullError
		errors.As(err, &full)
		refusal.RetryAfter = cmp.Or(full.wait, time.Second)
	}
	return refusal
}
