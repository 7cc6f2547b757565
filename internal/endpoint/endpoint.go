// Package endpoint says which calls to one host are alike, for every layer that keeps state about them.
package endpoint

import (
	"hash/maphash"
	"strings"
)

// ID stands for a method and a path, with the ids in the path left out.
type ID struct {
	// Route covers the method and the whole path.
	Route uint64
	// Family covers the first telling segment, such as "repos". It groups the paths whose ids are
	// words, and so cannot be told from the rest of the path.
	Family uint64
	// Owner covers the id of the channel, guild or webhook with which the path begins, or is zero.
	Owner uint64
}

var seed = maphash.MakeSeed()

// Of returns the ID of a request.
func Of(method, path string) ID {
	e := ID{Route: maphash.String(seed, method)}
	ownerIsNext := false
	for segment := range strings.SplitSeq(path, "/") {
		var sum uint64
		if segment == "" || segment == "api" || segment == "rest" {
			continue
		}
		if !isID(segment) {
			sum = maphash.String(seed, segment)
		}
		e.Route = e.Route*31 + sum
		if ownerIsNext {
			e.Owner, ownerIsNext = maphash.String(seed, segment), false
		}
		if e.Family == 0 {
			e.Family, ownerIsNext = sum, segment == "channels" || segment == "guilds" || segment == "webhooks"
		}
	}
	return e
}

// isID also takes a version, such as "v1", for an id, which does no harm.
func isID(segment string) bool {
	const longestWord = 32
	if len(segment) > longestWord {
		return true
	}
	for _, c := range []byte(segment) {
		if '0' <= c && c <= '9' || c == '@' {
			return true
		}
	}
	return false
}
