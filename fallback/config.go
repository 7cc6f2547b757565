package fallback

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/rewrite"
)

// Config says where calls go, and in what order.
type Config struct {
	// BaseURL is the base URL that the client calls, such as "https://api.openai.com/v1". Requests
	// outside it pass through untouched. Empty means every request, and is not valid if a target has
	// a BaseURL or a Header: those belong to one API.
	BaseURL string
	// Targets are tried in order. The first is usually the zero Target, which is the request as the
	// caller made it. None means that one alone.
	Targets []Target
	// LastResort makes an answer when every target has failed, unless a write may have run. It gets
	// the caller's request, whose body it may read. If it returns nil or an error, the caller gets the
	// last real answer. See [Respond].
	LastResort func(*http.Request) (*http.Response, error)
	// AlsoFailed widens what counts as a target's failure, to a 404 for a retired model, say. It is
	// asked about answers of 400 and above, 409 aside, that would otherwise be returned, and gets about
	// the first 64 KiB of the body. It must not read resp.Body, and cannot override the rule on writes.
	AlsoFailed func(resp *http.Response, body []byte) bool
	// MaxBody is how many bytes of a request body are held, to rewrite it, or to resend one that has no
	// GetBody and cannot seek. Zero means 4 MiB.
	MaxBody int64
}

// Target is one place to send a call, given as changes to the caller's request.
type Target struct {
	// Name stands for the target in events and in [Answer]. Empty means its Scope, or else the host of
	// its BaseURL, or else "target-N", counted from 1.
	Name string
	// BaseURL replaces [Config.BaseURL] in the request's URL, and any query that it has is added.
	// Empty leaves the URL as it is. If its origin is not the request's, the caller's credentials,
	// cookies and unknown headers are left behind, and its Set-Cookie does not come back.
	BaseURL string
	// Header is set on the request, and holds the target's own credential. A name with no values
	// removes that header.
	Header http.Header
	// Keep names the caller's headers and query parameters that go to this target even though it is at
	// another origin, such as "Authorization" for a second region of one service.
	Keep []string
	// Rewrite changes copies of the path, query and headers, after the fields above. An error, or a
	// change of origin, skips the target.
	Rewrite func(ctx context.Context, u *url.URL, h http.Header) error
	// RewriteBody returns the body for this target, and must not change its argument. It is not called
	// for a request with no body. An error, or a body over MaxBody, skips the target.
	RewriteBody func(ctx context.Context, body []byte) ([]byte, error)
	// Scope gives the target a breaker, a learned quota and a retry budget of its own, where it shares
	// a host with another. See [transport.WithScope].
	Scope string
	// Timeout is how long the target has to begin its answer, queues and retries included. Zero means
	// half of what is left of the call's deadline, or no limit if there is none. A write that could go
	// nowhere else is not cut once it has a connection.
	Timeout time.Duration
}

// Validate names every bad field. It prints no URL and no header's value, which may be secret.
func (c Config) Validate() error {
	return check.Config("fallback.Config", append(checkTargets(c.Targets),
		rewrite.CheckClientBase(c.BaseURL),
		check.Field("BaseURL", "empty", c.BaseURL != "" || !ofOneAPI(c.Targets), baseRule),
		check.NotNegative("MaxBody", c.MaxBody),
	)...)
}

const baseRule = "must be set if a target has a BaseURL or a Header"

var errNoBase = errors.New("fallback.WithTargets: Config.BaseURL " + baseRule)

// ofOneAPI reports whether targets would take a credential, or a request, to the wrong host if they
// were applied to every request.
func ofOneAPI(targets []Target) bool {
	return slices.ContainsFunc(targets, func(t Target) bool { return t.BaseURL != "" || len(t.Header) > 0 })
}

func checkTargets(targets []Target) (results []error) {
	for i, t := range targets {
		field := fmt.Sprintf("Targets[%d].", i)
		results = append(results, check.Field(field+"Name", t.Name, t.Name != LastResort, "is reserved"))
		results = append(results, rewrite.Check(field, t.BaseURL, t.Header)...)
		results = append(results, check.NotNegative(field+"Timeout", t.Timeout))
	}
	return results
}

type choiceKey struct{}

// choice is the list of one call.
type choice struct {
	targets   []target
	needsBase bool
	err       error
}

// WithTargets replaces [Config.Targets] for the calls made with the context. A call fails unsent if
// the list would not be valid in the layer's Config. Where fallback layers are nested, the list is for
// the outermost.
func WithTargets(ctx context.Context, targets ...Target) context.Context {
	err := check.Config("fallback.WithTargets", checkTargets(targets)...)
	return context.WithValue(ctx, choiceKey{}, &choice{targets: compile(targets), needsBase: ofOneAPI(targets), err: err})
}

// ErrBodyTooLarge is why a target with a RewriteBody is skipped for a body over [Config.MaxBody]. The
// caller sees it only if no target was tried.
var ErrBodyTooLarge = rewrite.ErrBodyTooLarge
