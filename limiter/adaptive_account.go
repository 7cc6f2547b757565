package limiter

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/transport"
)

// maxTracks bounds the separate quotas of one account. Any more share the first track.
const maxTracks = 64

// account is the quotas of one host, credential and scope.
type account struct {
	adaptive *Adaptive
	shared   *track

	scopes      learn.Scopes
	others      map[learn.Group]*track
	pausedUntil time.Time // for the tracks that are made later
}

func (a *Adaptive) newAccount(key keyed.Key) *account {
	return &account{adaptive: a, shared: newTrack(&a.layer, key.String())}
}

func (c *account) trackOf(e endpoint.ID) *track {
	return c.track(c.scopes.GroupOf(e))
}

func (c *account) track(group learn.Group) *track {
	if group == (learn.Group{}) {
		return c.shared
	}
	if t := c.others[group]; t != nil {
		return t
	}
	now := time.Now()
	if len(c.others) >= maxTracks {
		maps.DeleteFunc(c.others, func(_ learn.Group, t *track) bool { return t.idle(now) })
	}
	if len(c.others) >= maxTracks {
		return c.shared
	}
	t := newTrack(&c.adaptive.layer, c.shared.Key+group.String())
	if left := c.pausedUntil.Sub(now); left > 0 {
		t.pause(now, left, false)
	}
	if c.others == nil {
		c.others = map[learn.Group]*track{}
	}
	c.others[group] = t
	return t
}

// hear takes an answer to the track of the quota that it is about.
func (c *account) hear(call *pacedCall, heard *answer) (events []transport.Event) {
	heard.At = time.Now()
	group := c.scopes.Place(call.endpoint, &heard.Answer, func() bool { return c.shared.differs(call, heard) })
	t := c.track(group)

	// The pause comes first, since observing wakes the queue.
	if heard.Pause > 0 && (heard.global || !t.isStray(heard)) && c.pause(t, group, heard) {
		events = append(events, transport.Event{
			Kind: transport.EventPause, Layer: adaptiveLayer, Key: t.Key, Duration: min(heard.Pause, learn.LongestPause),
		})
	}
	if t.observe(call, heard, c.adaptive.cfg.RequestsOnly) && t == c.shared {
		c.scopes.Burst()
	}
	if event, changed := t.change(heard.At); changed {
		events = append(events, event)
	}
	return events
}

// pause holds back t, and every other track that is not known to be free of the same limit.
func (c *account) pause(t *track, group learn.Group, heard *answer) (news bool) {
	explained := heard.Refused && heard.Explained()
	news = t.pause(heard.At, heard.Pause, heard.Refused)
	if !heard.global && (explained || heard.local || group.ShownApart()) {
		return news
	}
	if until := heard.At.Add(min(heard.Pause, learn.LongestPause)); heard.global && until.After(c.pausedUntil) {
		c.pausedUntil = until
	}
	if t != c.shared {
		c.shared.pause(heard.At, heard.Pause, false)
	}
	for g, other := range c.others {
		if other != t && (heard.global || !g.ShownApart()) {
			other.pause(heard.At, heard.Pause, false)
		}
	}
	return news
}

func (c *account) tracks() []*track {
	return slices.AppendSeq([]*track{c.shared}, maps.Values(c.others))
}

func (c *account) idle() bool {
	now := time.Now()
	return !slices.ContainsFunc(c.tracks(), func(t *track) bool { return !t.idle(now) })
}

func (c *account) appendStates(states []transport.State, host string) []transport.State {
	tracks := c.tracks()
	slices.SortFunc(tracks, func(a, b *track) int { return strings.Compare(a.Key, b.Key) })
	for _, t := range tracks {
		states = append(states, t.state(host))
	}
	return states
}
