package quota

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// family is a quota that is stated in headers whose names differ in one word, such as
// X-Ratelimit-Limit-Tokens, X-Ratelimit-Remaining-Tokens and X-Ratelimit-Reset-Tokens.
type family struct {
	prefix, suffix string // around the word
	name, resource string
	unit           Unit
	shape          Shape
	period         time.Duration
	rank           int // the named families come first, in the order of their table
}

const remainingWord = "Remaining"

// familyOf returns the family of a header that has word in its name, if it is about a quota.
func familyOf(header, word string) (family, bool) {
	prefix, suffix, found := strings.Cut(header, word)
	if !found {
		return family{}, false
	}
	for i := range namedFamilies {
		if named := &namedFamilies[i]; named.suffix == suffix && named.prefix == prefix {
			f := *named
			f.rank = i
			return f, true
		}
	}
	if !slices.ContainsFunc(quotaMarks[:], func(mark string) bool { return strings.Contains(prefix, mark) }) ||
		!strings.HasSuffix(prefix, "-") || suffix != "" && suffix[0] != '-' || strings.Contains(header, "Concurren") {
		return family{}, false // a limit on concurrency comes back when calls end, not with time
	}
	f := family{prefix: prefix, suffix: suffix, name: header, rank: len(namedFamilies)}
	f.describe(header)
	return f, true
}

// describe takes the unit, period and resource from the words of a header's name.
func (f *family) describe(header string) {
	count := 1.0 // of the period, as in "10-Second" or "10s"
	for word := range strings.SplitSeq(header, "-") {
		letters := strings.TrimLeft(word, "0123456789")
		if n, ok := Decimal(word[:len(word)-len(letters)]); ok {
			count = n
		}
		if period := periodOfWord(letters); period > 0 {
			f.period = Duration(count, period)
		}
		f.unit = max(f.unit, unitOfWord(word))
		if word == "Reads" || word == "Writes" || word == "Deletes" {
			f.resource = word
		}
	}
}

// get returns the value of the family's header for the first of the words that has one.
func (f *family) get(h http.Header, words ...string) string {
	var room [96]byte
	for _, word := range words {
		name := append(append(append(room[:0], f.prefix...), word...), f.suffix...)
		if values := h[string(name)]; len(values) > 0 && values[0] != "" {
			return values[0]
		}
	}
	return ""
}

func (f *family) read(h http.Header) (Reading, bool) {
	remainingText, remainingParams := cut(f.get(h, remainingWord), ';')
	remaining, ok := Decimal(remainingText)
	if !ok {
		return Reading{}, false
	}
	r := Reading{Name: f.name, Resource: f.resource, Unit: f.unit, Shape: f.shape, Remaining: remaining}
	limitText := f.get(h, "Limit", "Max", "Burst-Capacity")
	if limitText == "" && f.suffix == "" { // X-Hubspot-Ratelimit-Daily
		limitText = first(h, strings.TrimSuffix(f.prefix, "-"))
	}
	// Early IETF drafts, and proxies that follow them, list the policies after the limit.
	limit, policies := cut(limitText, ',')
	limit, params := cut(limit, ';')
	r.Limit, _ = Decimal(limit)
	r.Period = cmp.Or(seconds(param(params, ';', "w")), seconds(param(remainingParams, ';', "w")), periodOf(r.Limit, policies), f.period)
	if f.suffix != "" || f.shape == Bucket {
		r.setReset(f.get(h, "Reset"), h)
		return r.Sound()
	}
	r.setReset(f.get(h, "Reset-After", "Reset"), h)
	f.readExtras(&r, h)
	return r.Sound()
}

// readExtras reads the headers that come beside a family with no suffix: its period, refill and resource.
func (f *family) readExtras(r *Reading, h http.Header) {
	millis, _ := Decimal(f.get(h, "Interval-Milliseconds"))
	interval := cmp.Or(Duration(millis, time.Millisecond), seconds(f.get(h, "Interval-Seconds")))
	if fill, _ := Decimal(f.get(h, "Fillrate", "Replenish-Rate")); fill > 0 && fill <= maxCount {
		r.Shape, r.Refill = Bucket, fill/cmp.Or(interval, time.Second).Seconds()
		r.Period = Duration(r.Limit/r.Refill, time.Second)
	} else {
		r.Period = cmp.Or(r.Period, interval, periodOf(r.Limit, f.get(h, "Policy")))
	}
	if f.name == "ratelimit" {
		r.Period = cmp.Or(r.Period, periodOf(r.Limit, h[policyHeader]...))
	}
	bucket := f.get(h, "Bucket")
	r.Resource, r.PerOwner = cmp.Or(f.get(h, "Resource"), bucket, r.Resource), bucket != ""
}

// familySet holds the first MaxReadings families of a response, in an order that does not depend on
// how its map is walked.
type familySet struct {
	all [MaxReadings]family
	n   int
}

func (s *familySet) add(f *family) {
	at := s.n
	for ; at > 0; at-- {
		if before := &s.all[at-1]; before.rank < f.rank || before.rank == f.rank && before.name < f.name {
			break
		}
	}
	if at < len(s.all) {
		s.n = min(s.n+1, len(s.all))
		copy(s.all[at+1:s.n], s.all[at:])
		s.all[at] = *f
	}
}

// LoneReset is the longest wait among the resets in h that come with no count of what remains. On a
// refusal, such a reset is the only word on when to come back.
func LoneReset(h http.Header) (wait time.Duration) {
	for name := range h {
		f, ok := familyOf(name, "Reset-After")
		if !ok {
			f, ok = familyOf(name, "Reset")
		}
		if !ok {
			continue
		}
		if _, counted := f.read(h); counted {
			continue
		}
		var r Reading
		if r.setReset(first(h, name), h); r.Reset < MaxWait {
			wait = max(wait, r.Reset)
		}
	}
	return wait
}
