package keyed

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"strings"
)

// Key names one entry. It is a struct so that looking up a call's entry builds no string.
type Key struct {
	Name       string // a host, or the result of a transport.KeyFunc
	Scope      string
	Credential uint64 // from [Credential]; 0 where credentials are not told apart
}

// String is the key as events, errors and snapshots show it.
func (k Key) String() string {
	if k.Scope == "" {
		return k.Name
	}
	return k.Name + "/" + k.Scope
}

var seed = maphash.MakeSeed()

const maxName = 200

// Shorten returns text of at most 200 bytes that stands for s, so that the size of an entry, a label
// or a store key does not depend on what a caller passed.
func Shorten(s string) string {
	if len(s) <= maxName {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return strings.ToValidUTF8(s[:64], "") + "…" + hex.EncodeToString(sum[:16])
}

// MayBeShortened reports whether s has the form of what Shorten makes of a longer string.
func MayBeShortened(s string) bool { return strings.Contains(s, "…") }
