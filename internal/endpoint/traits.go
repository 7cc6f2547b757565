package endpoint

import (
	"cmp"
	"hash/maphash"
	"math/bits"
	"net/http"
	"strings"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

// Kind is one way in which the calls that a server fails or refuses can differ from those that it
// serves. The kinds are in rough order from the widest groups to the narrowest.
type Kind uint8

// The kinds of trait.
const (
	// Credential is the secret that tells the server who is calling.
	Credential Kind = iota
	// Method tells reads from writes, which fail apart when a database loses its primary.
	Method
	// Size is the length of the request's body, to within a factor of two.
	Size
	// Tenant is the one set by transport.WithTenant.
	Tenant
	// Segment is the first segment of the path, id or not. Segment+1 is the second, and so on for
	// [Segments] kinds, of which the last covers the rest of the path.
	Segment
	// Route is the method and the path without its ids, as in [ID].
	Route = Segment + Segments
	// Caller is one tenant and credential on one route.
	Caller = Route + 1
	// Target is the method, the whole path and the query.
	Target = Caller + 1
	// Kinds is how many kinds there are.
	Kinds = Target + 1
)

// Segments is how many segments of a path are traits of their own.
const Segments = 6

// Trait names the group of calls that agree in one [Kind]. It is a hash that differs from process to
// process and holds no text, so it keeps no path or secret alive. It is never zero, and traits of
// different kinds are never equal.
type Trait uint64

const kindBits = 4

// Kind returns the kind of t.
func (t Trait) Kind() Kind { return Kind(t&(1<<kindBits-1)) - 1 }

// Bin spreads traits over n bins, by Fibonacci hashing. Traits that are made from one another then fall
// in unrelated bins.
func (t Trait) Bin(n uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	bin, _ := bits.Mul64(uint64(t)*golden, n)
	return bin
}

// Traits holds a call's trait of each kind. Having no tenant, or no third segment, is a trait too.
type Traits [Kinds]Trait

// TraitsOf returns the traits of req. It allocates nothing, but it hashes a dozen strings, so a layer
// calls it only for a host that has shown trouble.
func TraitsOf(req *http.Request) (traits Traits) {
	method, path := cmp.Or(req.Method, http.MethodGet), req.URL.Path
	var sums [Kinds]uint64
	sums[Credential] = keyed.Credential(req)
	sums[Method] = maphash.String(seed, method)
	sums[Size] = sizeClass(req)
	sums[Tenant] = maphash.String(seed, transport.Tenant(req.Context()))
	rest := strings.TrimPrefix(path, "/")
	for kind := Segment; kind < Route && rest != ""; kind++ {
		segment := rest
		if kind < Route-1 {
			segment, rest, _ = strings.Cut(rest, "/")
		}
		sums[kind] = maphash.String(seed, segment)
	}
	sums[Route] = Of(method, path).Route
	sums[Caller] = (sums[Route]*31+sums[Tenant])*31 + sums[Credential]
	sums[Target] = (sums[Method]*31+maphash.String(seed, path))*31 + maphash.String(seed, req.URL.RawQuery)
	for kind := range Kinds {
		traits[kind] = Trait(sums[kind]<<kindBits | uint64(kind+1))
	}
	return traits
}

// sizeClass gives bodies of unknown length a class of their own.
func sizeClass(req *http.Request) uint64 {
	const unknown = 64
	switch {
	case req.Body == nil || req.Body == http.NoBody:
		return 0
	case req.ContentLength <= 0:
		return unknown
	}
	return uint64(bits.Len64(uint64(req.ContentLength)))
}
