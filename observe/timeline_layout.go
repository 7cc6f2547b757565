package observe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/timeline"
)

// negligible is the length under which a gap, a wait or a body gets no part of its own. On a real clock there
// are some microseconds between any two things.
const negligible = time.Millisecond

// newTimeline lays out the records, from start until now. Spans overlap and leave gaps, so each moment is given
// to exactly one of the things that were running then. That is what makes the parts add up.
func newTimeline(id uint64, start time.Time, records []timeline.Record) Timeline {
	l := layout{start: start, total: time.Since(start)}
	t := Timeline{ID: formatID(id), Start: start, Duration: l.total}
	if len(records) > 0 {
		first, last := &records[0], &records[len(records)-1]
		t.Method, t.Host, t.Tenant, t.Status, t.Error = first.Method, first.Host, first.Tenant, last.Status, Classify(last.Err)
	}
	for i := range records {
		l.addCall(i+1, &records[i])
		t.Omitted += records[i].Omitted
	}
	l.add(Part{Kind: partOther, Reason: "caller"}, rankCaller, start, time.Time{})
	t.Parts = foldNegligible(l.divide())
	return t
}

// rank says which of the things that run at once gets the time: the one with the lowest.
type rank int

const (
	rankWait rank = iota
	rankAttempt
	rankCanceled // such as the copy that lost a hedge, which the call did not wait for
	rankBody
	// The rest fill the gaps that the ranks above leave, with a part for each gap.
	rankOmitted
	rankLayers
	rankCaller
)

type layout struct {
	start time.Time
	total time.Duration
	items []item
}

// item is something that ran from Offset until end.
type item struct {
	Part
	rank rank
	end  time.Duration
}

// add takes a zero end to mean now.
func (l *layout) add(p Part, r rank, start, end time.Time) {
	it := item{Part: p, rank: r, end: l.total}
	it.Offset = min(max(0, start.Sub(l.start)), l.total)
	if !end.IsZero() {
		it.end = min(max(it.Offset, end.Sub(l.start)), l.total)
	}
	l.items = append(l.items, it)
}

func (l *layout) addCall(number int, r *timeline.Record) {
	for i := range r.Spans {
		s := &r.Spans[i]
		p, rank := partOf(s)
		p.Call = number
		start := s.Start
		if start.Before(r.Start) { // a layer can report a wait of any length
			start = r.Start
		}
		l.add(p, rank, start, s.End)
	}
	if r.Omitted > 0 {
		l.add(Part{Kind: partOther, Reason: "omitted"}, rankOmitted, r.OmittedSince, time.Time{})
	}
	l.add(Part{Kind: partOther, Reason: "layers", Call: number}, rankLayers, r.Start, r.End)
}

func partOf(s *timeline.Span) (Part, rank) {
	p := Part{
		Reason: s.Reason, Running: s.End.IsZero(), Layer: s.Layer, Key: s.Key, Host: s.Host, Scope: s.Scope, Target: s.Target,
		Connect: s.Connect, Status: s.Status, Error: Classify(s.Err), RequestID: s.RequestID,
	}
	switch s.Kind {
	case timeline.Wait:
		p.Kind = partWait
		return p, rankWait
	case timeline.Attempt:
		if p.Kind = partAttempt; errors.Is(s.Err, context.Canceled) {
			return p, rankCanceled
		}
	case timeline.Body:
		p.Kind = partBody
		return p, rankBody
	case timeline.Refusal:
		p.Kind, p.Reason, p.Error = partRefusal, keyed.Shorten(refusalReason(s.Err)), ""
	case timeline.Substitute:
		p.Kind = partOther
	}
	return p, rankAttempt
}

// divide gives each stretch between two beginnings or ends to one item, and returns the parts in order.
func (l *layout) divide() []Part {
	var edges []time.Duration
	byClaim := make([]*item, len(l.items))
	for i := range l.items {
		byClaim[i], edges = &l.items[i], append(edges, l.items[i].Offset, l.items[i].end)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	// Within a rank, the one that ends last is the one that was waited for.
	slices.SortStableFunc(byClaim, func(a, b *item) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.end, a.end)) })

	var gaps []Part
	var previous *item
	for i := 1; i < len(edges); i++ {
		from, to := edges[i-1], edges[i]
		owner := byClaim[slices.IndexFunc(byClaim, func(it *item) bool { return it.Offset <= from && to <= it.end })]
		switch {
		case owner.rank < rankOmitted:
			owner.Duration += to - from
		case owner == previous:
			gaps[len(gaps)-1].Duration += to - from
		default:
			gap := owner.Part
			gap.Offset, gap.Duration = from, to-from
			gaps = append(gaps, gap)
		}
		previous = owner
	}

	var parts []Part
	for _, it := range l.items {
		if it.rank < rankOmitted {
			it.Overlap = it.end - it.Offset - it.Duration
			parts = append(parts, it.Part)
		}
	}
	parts = append(parts, gaps...)
	slices.SortStableFunc(parts, func(a, b Part) int { return cmp.Compare(a.Offset, b.Offset) })
	return parts
}

// foldNegligible adds the time of each negligible part to the part before it, or else to the first that is kept.
func foldNegligible(parts []Part) []Part {
	kept := make([]Part, 0, len(parts))
	var leading time.Duration
	for _, p := range parts {
		switch {
		case !p.isNegligible():
			p.Duration, leading = p.Duration+leading, 0
			kept = append(kept, p)
		case len(kept) > 0:
			kept[len(kept)-1].Duration += p.Duration
		default:
			leading += p.Duration
		}
	}
	if leading > 0 {
		kept = append(kept, Part{Kind: partOther, Reason: "caller", Duration: leading})
	}
	return kept
}

func (p *Part) isNegligible() bool {
	return p.Duration < negligible && p.Kind != partAttempt && p.Kind != partRefusal && p.Status == 0 && p.Error == ""
}
