package admit

import (
	"hash/maphash"
	"strings"
)

// QueryNames is a hash of the names of the attempt's query parameters, in any order, or zero if it has none. A name
// such as watch or wait is often all that tells a long poll from a read of the same path.
func (c *Call) QueryNames() (sum uint64) {
	for parameter := range strings.SplitSeq(c.Req.URL.RawQuery, "&") {
		if name, _, _ := strings.Cut(parameter, "="); name != "" {
			sum += maphash.String(seed, name)
		}
	}
	return sum
}
