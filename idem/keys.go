package idem

import (
	"context"
	"maps"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Config says where a write's key comes from and how it is sent.
type Config struct {
	// Header carries the key. The default is "Idempotency-Key".
	Header string
	// Quoted sends the key in double quotes, as the IETF draft asks. The request's own key is sent
	// as it stands.
	Quoted bool
	// FromContent derives the key of a POST or PATCH that has no operation id from its credentials,
	// tenant, method, URL and body. Two purchases that look alike then count as one.
	FromContent bool
	// Vary names further headers that a content key covers, such as a credential that
	// [transport.Credentials] does not know.
	Vary []string
	// MaxBody is how many bytes of a body are held to derive a content key. The default is 4 MiB.
	// A longer body is read through GetBody, or else refused with [ErrBodyTooLarge].
	MaxBody int64
}

// Validate names every bad field and its value.
func (c Config) Validate() error {
	return check.Config("idem.Config", checkRules(c.Header, c.Vary, c.MaxBody)...)
}

type operationKey struct{}

// WithOperation names one try at an operation, such as "order-1042/payment-1". The key of each write
// made with the context is derived from the id, the tenant, the method, the host and the path, so it
// is the same in every process, and it replaces any key that an SDK has set.
//
// Two writes to one path need two ids, and so does a second card after a decline. An empty id
// removes the operation.
func WithOperation(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, operationKey{}, id)
}

// Keys is the layer that adds idempotency keys. It belongs outside retry, so that one key covers all
// of a call's attempts.
type Keys struct {
	rules
	quoted bool
}

// New returns a layer that gives every POST and PATCH a key, and a PUT or DELETE one if it has an
// operation id. It panics if cfg is not valid.
//
// Use it only for a server that honours keys. A key makes a write repeatable, both to the retry
// layer and to net/http itself, so a server that ignores it may act twice.
func New(cfg Config) *Keys {
	check.Must(cfg.Validate())
	return &Keys{rules: newRules(cfg.Header, cfg.FromContent, cfg.Vary, cfg.MaxBody), quoted: cfg.Quoted}
}

// Wrap implements [transport.Middleware].
func (k *Keys) Wrap(next http.RoundTripper) http.RoundTripper { return &keying{k, layer.Over(next)} }

type keying struct {
	*Keys
	layer.Inner
}

func (k *keying) RoundTrip(req *http.Request) (*http.Response, error) {
	if redirectedAway(req) && k.ownKey(req) == "" { // nobody has said that this other server honours keys
		return k.Next.RoundTrip(req)
	}
	switch k.sourceOf(req) {
	case unkeyed:
		return k.Next.RoundTrip(req)
	case operation:
		req = k.withKey(req, operationDigest(req).uuid())
	case content:
		out, sum, err := k.contentDigest(req, "idem")
		if err != nil {
			return nil, err
		}
		req = k.withKey(out, sum.uuid())
	case random:
		req = k.withKey(req, k.randomKey(req))
	case ownHeader:
	}
	if transport.RepeatableOf(req) == transport.RepeatNever { // inner layers do not know this header
		req = req.WithContext(layer.WithKeyHeader(transport.WithRepeatable(req.Context(), transport.RepeatAtOrigin), k.header))
	}
	return k.Next.RoundTrip(req)
}

// randomKey keeps a write's key through redirects, as net/http keeps a caller's own. An attempt at the
// earlier hop may have run and lost its reply, and a new key would let the write run again.
func (k *Keys) randomKey(req *http.Request) string {
	if req.Response != nil && req.Response.Request != nil {
		if key := k.ownKey(req.Response.Request); key != "" {
			return strings.Trim(key, `"`)
		}
	}
	return uuid.NewString()
}

func (k *Keys) withKey(req *http.Request, key string) *http.Request {
	if k.quoted {
		key = `"` + key + `"`
	}
	out := req.WithContext(req.Context())
	out.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(out.Header, req.Header)
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return k.isKeyHeader(name) })
	out.Header[k.header] = []string{key}
	return out
}
