package pool

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/rewrite"
)

// member is a Member that has been parsed, and shares nothing with its config. Only its health changes.
type member struct {
	*health
	rule   rewrite.Rule
	name   string
	host   string
	weight float64 // over the mean of its set
	digest uint64  // of its BaseURL and Header
}

// set is the members at one time. It does not change.
type set struct {
	members []*member
	byName  map[string]*member
	// These run beside members, so that a search among thousands stays in the cache.
	cumulative []float64 // weights
	hashes     []uint64  // of names
	// references are the two members, or the only one, at which a waiting call looks up the limits that it needs.
	references   []*member
	rewritesBody bool
}

// stableHash is the same in every process and release, so that they all map a key to the same member.
func stableHash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

func (m Member) digest() uint64 {
	return stableHash(fmt.Sprintf("%q %q", m.BaseURL, rewrite.Canonical(m.Header)))
}

func (m Member) name(clientBase *url.URL) string {
	if m.Name != "" {
		return keyed.Shorten(m.Name)
	}
	base, _ := rewrite.ParseBase(m.BaseURL)
	at := cmp.Or(base, clientBase, new(url.URL))
	if len(m.Header) == 0 && at.RawQuery == "" && (base == nil || strings.Trim(base.Path, "/") == "") {
		return keyed.Shorten(at.Host)
	}
	return keyed.Shorten(fmt.Sprintf("%s#%010x", at.Host, m.digest()>>24))
}

// newSet parses members that have been checked. They have no health yet.
func newSet(clientBase *url.URL, given []Member) *set {
	s := &set{byName: make(map[string]*member, len(given))}
	total := 0.0
	for _, g := range given {
		base, _ := rewrite.ParseBase(g.BaseURL)
		m := &member{name: g.name(clientBase), host: cmp.Or(base, clientBase).Host, weight: cmp.Or(g.Weight, 1), digest: g.digest()}
		m.rule = rewrite.Rule{
			Base: base, Header: rewrite.Canonical(g.Header), Keep: slices.Clone(g.Keep), Scope: m.name,
			Rewrite: g.Rewrite, RewriteBody: g.RewriteBody, SameService: true,
		}
		total += m.weight
		s.members, s.cumulative, s.hashes = append(s.members, m), append(s.cumulative, total), append(s.hashes, stableHash(m.name))
		s.byName[m.name], s.rewritesBody = m, s.rewritesBody || g.RewriteBody != nil
	}
	private := s.ownHeaders()
	for _, m := range s.members {
		m.weight *= float64(len(s.members)) / total
		m.rule.Private = private
	}
	return s
}

// ownHeaders lists the headers that members set for themselves, such as an account's id. What the caller put
// in one of them belongs to one member at most.
func (s *set) ownHeaders() []string {
	names := map[string]bool{}
	for _, m := range s.members {
		for name, values := range m.rule.Header {
			names[name] = names[name] || len(values) > 0
		}
	}
	maps.DeleteFunc(names, func(_ string, isSet bool) bool { return !isSet })
	return slices.Collect(maps.Keys(names))
}

// inherit gives each member the health that it had in old, unless its address or credential has changed.
// The references stay too, so that calls go on waiting in one order.
func (s *set) inherit(old *set) {
	for _, m := range s.members {
		if was := old.byName[m.name]; was != nil && was.digest == m.digest {
			m.health = was.health
		} else {
			m.health = new(health)
		}
	}
	var kept []*member
	for _, was := range old.references {
		if m := s.byName[was.name]; m != nil {
			kept = append(kept, m)
		}
	}
	// A limit that two hosts share is taken to be the whole pool's, so the two differ in host if any do.
	all := slices.Concat(kept, s.members)
	second := slices.IndexFunc(all, func(m *member) bool { return m.host != all[0].host })
	if second < 0 {
		second = slices.IndexFunc(all, func(m *member) bool { return m != all[0] })
	}
	if s.references = []*member{all[0]}; second >= 0 {
		s.references = append(s.references, all[second])
	}
}
