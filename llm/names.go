package llm

import (
	"cmp"
	"strings"
	"sync"
	"unicode"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/keyed"
)

// Other stands, in scopes, events and reports, for the models past [Config.MaxModels] and the tenants
// past [Config.MaxKeys].
const Other = "(other)"

// names bounds the model names that reach keys and labels. A name that is let in stays, since a
// metrics backend never forgets a label. Names that nobody has answered to get only half of the room,
// so that a flood of made-up ones cannot keep a real one out.
type names struct {
	mu                  sync.RWMutex
	known               map[string]string // to a copy that keeps no request alive
	forAny, forAnswered int               // the room that is left
}

func newNames(cfg Config) *names {
	room := cmp.Or(cfg.MaxModels, defaultMaxModels)
	n := &names{known: map[string]string{}, forAny: room / 2, forAnswered: room - room/2}
	for _, model := range cfg.models() {
		n.known[keyed.Shorten(model)] = keyed.Shorten(model)
	}
	return n
}

// of returns what to call a model that a request names.
func (n *names) of(model string) string { return n.admit(model, &n.forAny) }

// ofAnswered is of for a model that a provider has answered to.
func (n *names) ofAnswered(model string) string {
	if name := n.of(model); name != Other {
		return name
	}
	return n.admit(model, &n.forAnswered)
}

func (n *names) admit(model string, room *int) string {
	model = keyed.Shorten(model)
	if model == fallback.LastResort || strings.ContainsFunc(model, isUnprintable) {
		return Other
	}
	n.mu.RLock()
	name, ok := n.known[model]
	n.mu.RUnlock()
	if ok || model == "" {
		return name
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, ok := n.known[model]; !ok && *room > 0 {
		*room--
		name = strings.Clone(model)
		n.known[name] = name
	}
	return cmp.Or(n.known[model], Other)
}

func isUnprintable(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }
