package idem

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/steady/steady/internal/headerkind"
)

// A key covers only the credentials on a fixed list, and keys must never change. So two accounts that
// differ in some other header can have the same key, and the record must say whose it is. The format has
// no spare field, so the 16-byte holder id does that: it is a random nonce, followed by a hash of that
// nonce and of the headers that may say who is calling.
//
// The first release wrote a random UUID there, which names no account. The high four bits of versionByte,
// where a UUID has its version, tell the two forms apart.
const (
	nonceSize      = 8
	versionByte    = 6
	accountVersion = 8
)

// account is a hash of the headers of a call that may say who is calling.
type account struct {
	names []string // sorted
	sum   digest
}

func (d *Dedupe) accountOf(req *http.Request) account {
	header := withCanonicalHeader(req).Header
	var names, signatures []string
	hasSecret := false
	for name, values := range header {
		if len(values) == 0 || d.isKeyHeader(name) || d.ignores(name) {
			continue
		}
		switch name = http.CanonicalHeaderKey(name); headerkind.Of(name) {
		case headerkind.Secret:
			names, hasSecret = append(names, name), true
		case headerkind.Other:
			names = append(names, name)
		case headerkind.Signature:
			signatures = append(signatures, name)
		case headerkind.Incidental:
		}
	}
	if !hasSecret { // then nothing else tells one signer from another
		names = append(names, signatures...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	f := make(fields, 0, 256)
	for _, name := range names {
		for _, value := range header[name] {
			f = f.add(name, value)
		}
	}
	return account{names, f.digest()}
}

func (d *Dedupe) ignores(name string) bool {
	return slices.ContainsFunc(d.cfg.Ignore, func(ignored string) bool { return strings.EqualFold(ignored, name) })
}

func (a account) newHolder() (holder [16]byte) {
	_, _ = rand.Read(holder[:nonceSize]) // never fails
	holder[versionByte] = holder[versionByte]&0x0f | accountVersion<<4
	return a.sign(holder)
}

func (a account) sign(holder [16]byte) [16]byte {
	sum := hashOf("account", string(holder[:nonceSize]), a.sum.raw())
	copy(holder[nonceSize:], sum[:])
	return holder
}

// owns reports whether r was made for this account, or names no account.
func (a account) owns(r *record) bool {
	return r.holder[versionByte]>>4 != accountVersion || a.sign(r.holder) == r.holder
}

// mismatch is the error of a call that may be another account's, or may be a duplicate.
func (a account) mismatch() error {
	return fmt.Errorf("%w: its answer is not shared, because its headers differ from this call's %q. "+
		"Name a header in Vary if it tells accounts apart, or in Ignore if it does not", ErrOutcomeUnknown, a.names)
}
