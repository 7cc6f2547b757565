package breaker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

// maxForced is how many keys can be forced at one time.
const maxForced = 1024

// sourceForced is the transport.State.Source of a key that is forced.
const sourceForced = "forced"

// Force holds a key in a state until [Breaker.Release]. While it is [Open] every call is refused at once,
// and none is a probe. While it is [Closed] every call passes, whatever fails.
//
// The key is a host, with a port only if the requests' URLs have one, or a result of Config.Key. It need not
// have been called yet. It covers every scope, unless a slash and one scope follow it. At most 1,024 keys can
// be forced.
func (b *Breaker) Force(key, state string) error {
	switch {
	case state != Open && state != Closed:
		return fmt.Errorf("steady: a breaker can be forced %q or %q, not %q", Open, Closed, state)
	case b.policy.Load().Disabled:
		return errors.New("steady: the breaker is disabled")
	case !b.setForced(key, state):
		return fmt.Errorf("steady: at most %d breakers can be forced", maxForced)
	}
	return nil
}

// Release undoes the [Breaker.Force] of a key. Its breaker starts again, closed and with no evidence.
func (b *Breaker) Release(key string) { b.setForced(key, "") }

func (b *Breaker) setForced(key, state string) bool {
	if b.policy.Load().Key == nil {
		host, scope, _ := strings.Cut(key, "/")
		key = keyed.Key{Name: strings.ToLower(host), Scope: scope}.String()
	}
	if !b.storeForced(keyed.Shorten(key), state) {
		return false
	}
	// A host that is made from here on reads its state from b.forced.
	entries := b.hosts.Entries()
	b.layer.Lock()
	defer b.layer.Unlock()
	for _, entry := range entries {
		entry.Value.force(b.forcedState(entry.Key))
	}
	return true
}

func (b *Breaker) storeForced(key, state string) bool {
	b.layer.Lock()
	defer b.layer.Unlock()
	switch {
	case state == "":
		delete(b.forced, key)
	case b.forced[key] == "" && len(b.forced) >= maxForced:
		return false
	default:
		b.forced[key] = state
	}
	return true
}

// forcedState needs the lock.
func (b *Breaker) forcedState(key keyed.Key) string {
	if b.policy.Load().Disabled { // by a reload; calls still have claims, in case another turns it on while they wait
		return Closed
	}
	if len(b.forced) == 0 {
		return ""
	}
	return cmp.Or(b.forced[keyed.Shorten(key.String())], b.forced[keyed.Shorten(key.Name)])
}

func (h *host) force(state string) {
	if state == h.forced {
		return
	}
	h.forget(time.Now(), func(*group) bool { return true })
	if h.rule != nil {
		h.rule.restart(h.breaker.policy.Load().Window)
	}
	if state == Open || h.forced == Open {
		h.noteChange(change{h.key.String(), cmp.Or(state, Closed)})
	}
	h.forced = state
}

// refuseIfForced is for a key that has no room for a host.
func (b *Breaker) refuseIfForced(key keyed.Key) error {
	b.layer.Lock()
	defer b.layer.Unlock()
	if b.forcedState(key) == Open {
		return forcedRefusal(key)
	}
	return nil
}

func forcedRefusal(key keyed.Key) error {
	return &transport.Refusal{Layer: layerName, Key: key.String(), Err: ErrOpen}
}
