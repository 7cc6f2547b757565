package endpoint

import (
	"hash/maphash"
	"strings"
)

// QueryNames is a hash of the names of a query's parameters, in any order, or zero if it has none. A name such as
// watch or wait is often all that tells a long poll from a read of the same path.
func QueryNames(rawQuery string) (sum uint64) {
	for parameter := range strings.SplitSeq(rawQuery, "&") {
		if name, _, _ := strings.Cut(parameter, "="); name != "" {
			sum += maphash.String(seed, name)
		}
	}
	return sum
}
