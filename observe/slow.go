package observe

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/timeline"
	"github.com/steady/steady/transport"
)

const (
	defaultThreshold = time.Second
	defaultKeep      = 32
)

// SlowConfig sets up [SlowCalls].
type SlowConfig struct {
	// Threshold is the time, to the end of the response body, from which a call is slow. Zero means 1 second.
	Threshold time.Duration
	// Keep is how many of the latest slow calls are kept, and likewise how many refused ones. Zero means 32.
	Keep int
	// Log gets a [transport.EventSlow] for each slow call, and no other event. Given [Slog] or [Zap], it logs
	// one line with the call's timeline. Nil means that slow calls are only kept.
	Log transport.Observer
}

// Validate names every bad field.
func (c SlowConfig) Validate() error {
	return check.Config("observe.SlowConfig", check.NotNegative("Threshold", c.Threshold), check.NotNegative("Keep", c.Keep))
}

// SlowCalls records a [Timeline] for every call, and keeps those of the latest slow and refused ones. Put it in
// steady.Config.Observers, or give it to [New] in a steady.Chain. Several stacks may share one.
type SlowCalls struct {
	cfg SlowConfig

	mu sync.Mutex
	// They are kept apart so that a burst of refusals cannot push out the slow calls that led to it.
	slow, refused []Timeline
}

// NewSlowCalls returns an observer of slow calls. It panics if cfg is not valid.
func NewSlowCalls(cfg SlowConfig) *SlowCalls {
	check.Must(cfg.Validate())
	cfg.Threshold, cfg.Keep = cmp.Or(cfg.Threshold, defaultThreshold), cmp.Or(cfg.Keep, defaultKeep)
	return &SlowCalls{cfg: cfg}
}

// Observe implements [transport.Observer], and does nothing. A [Layer] knows SlowCalls by its type and hands it
// whole calls, so do not wrap it in another observer.
func (*SlowCalls) Observe(context.Context, transport.Event) {}

// Recent returns the calls that are kept, the latest to end first. A refused call has the Error "refused".
func (s *SlowCalls) Recent() []Timeline {
	s.mu.Lock()
	all := slices.Concat(s.slow, s.refused)
	s.mu.Unlock()
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b Timeline) int { return b.Start.Add(b.Duration).Compare(a.Start.Add(a.Duration)) })
	for i := range all {
		all[i].Parts = slices.Clone(all[i].Parts)
	}
	return all
}

func isSlowCalls(o transport.Observer) bool {
	_, ok := o.(*SlowCalls)
	return ok
}

// watch judges a call when it is over.
func (s *SlowCalls) watch(call *timeline.Call, req *http.Request, resp *http.Response) {
	if respbody.IsPending(req, resp) {
		respbody.OnEndOrCancel(req.Context(), resp, func(error) { s.judge(call, req) })
	} else {
		s.judge(call, req)
	}
}

func (s *SlowCalls) judge(call *timeline.Call, req *http.Request) {
	r := call.Record()
	slow, refused := time.Since(r.Start) >= s.cfg.Threshold, refusalIn(r.Err) != nil
	if !slow && !refused {
		return
	}
	t := newTimeline(call.ID, r.Start, []timeline.Record{r})
	if refused {
		s.keep(&s.refused, t)
	} else {
		s.keep(&s.slow, t)
	}
	if slow && s.cfg.Log != nil {
		s.cfg.Log.Observe(context.WithValue(req.Context(), timelineKey{}, &t), transport.Event{
			Kind: transport.EventSlow, Layer: layerName, Method: t.Method, Host: t.Host, Scope: transport.Scope(req.Context()), Tenant: t.Tenant,
			Reason: t.longest(), Status: r.Status, Err: r.Err, Duration: t.Duration,
		})
	}
}

// timelineKey holds the *Timeline of an EventSlow, for the loggers.
type timelineKey struct{}

func (s *SlowCalls) keep(list *[]Timeline, t Timeline) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(*list) == s.cfg.Keep {
		*list = slices.Delete(*list, 0, 1)
	}
	*list = append(*list, t)
}
