package signal

import (
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
)

// rule is one service's way of saying something that its status does not.
type rule struct {
	name     string
	statuses []int
	when     []condition // all must hold

	kind          Kind
	effect        Effect
	global, local bool
	wait          time.Duration // if the answer gives none
}

// condition holds if a header, or a field at one of the paths, has a value that matches. The paths are
// exact, so that a request which an error quotes back is not taken for the server's own error.
type condition struct {
	header  string
	paths   []string
	matches func(value string) bool
}

func (c *condition) holds(a *answer) bool {
	if values := a.header[c.header]; len(values) > 0 && c.matches(values[0]) {
		return true
	}
	return slices.ContainsFunc(a.fields, func(f field) bool { return slices.Contains(c.paths, f.path) && c.matches(f.value) })
}

// match returns the first of the vendors' rules that fits, or nil.
func (a *answer) match() *rule {
	for i := range vendors {
		r := &vendors[i]
		if slices.Contains(r.statuses, a.status) && !slices.ContainsFunc(r.when, func(c condition) bool { return !c.holds(a) }) {
			return r
		}
	}
	return nil
}

func all(conditions ...condition) []condition { return conditions }

// at is a condition on the fields at paths, which are separated by spaces.
func at(paths string, matches func(string) bool) condition {
	return condition{paths: strings.Fields(paths), matches: matches}
}

func header(name string, matches func(string) bool) condition {
	return condition{header: name, matches: matches}
}

func is(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, value) }
}

func has(parts ...string) func(string) bool {
	return func(value string) bool { return containsAny(value, parts...) }
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func between(low, high float64) func(string) bool {
	return func(value string) bool {
		n, ok := quota.Decimal(value)
		return ok && low <= n && n <= high
	}
}

// namesLongQuota reports whether a field, at any depth, names the quota that was hit as a day's or a
// month's: "quotaId":"RequestsPerDay", "policyName":"DAILY". A short wait beside such a name misleads.
func (fs fields) namesLongQuota() bool {
	return slices.ContainsFunc(fs, func(f field) bool {
		return !strings.ContainsAny(f.value, " /") && containsAny(fold(f.value), "perday", "daily", "permonth", "monthly") &&
			containsAny(f.key(), "quota", "limit", "policy", "reason", "code", "type", "error") &&
			!containsAny(fold(f.path), "limits.", "policies.", "quotas.") // a list of all that apply
	})
}

// mentionsLongQuota reports whether a message speaks of a day's or a month's quota, and of no shorter one.
func (fs fields) mentionsLongQuota() bool {
	for text := range fs.messages {
		if containsAny(text, "per day", "per-day", "daily limit", "daily quota", "monthly limit", "monthly quota") {
			return !containsAny(text, "second", "minute", "hour")
		}
	}
	return false
}

// reportsWork reports whether a failure counts what it changed before it stopped, as Elasticsearch's
// updates by query do. A number as large as a Unix time is taken for a timestamp, and not for a count.
func (fs fields) reportsWork() bool { return workDone.holds(&answer{fields: fs}) }

var workDone = at("updated deleted created", between(1, 1e9))
