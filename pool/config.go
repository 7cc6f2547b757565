package pool

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/rewrite"
)

const (
	maxMembers = 10_000
	maxWeight  = 1e6
)

// Config describes a [Pool]. BaseURL and Members are required.
type Config struct {
	// BaseURL is the base URL that the client calls, such as "https://api.openai.com/v1". Requests outside
	// it pass through untouched.
	BaseURL string
	// Members are the places that a call can go: from 1 to 10,000. See [Pool.SetMembers].
	Members []Member

	// MaxWait is the longest that a call waits for a member with room. It replaces the MaxWait of the limits
	// that each member has to itself. The default is 2 minutes. See [transport.NoWait], [transport.Forever]
	// and [transport.WithMaxWait].
	MaxWait time.Duration
	// MaxQueue is how many calls may wait for the same limits. The default is 100,000.
	MaxQueue int
	// MaxKeys is how many of the latest idempotency keys have their member remembered. The default is 131,072.
	MaxKeys int
	// MaxBody is how many bytes of a request body are held, to rewrite it, or to resend one that has no
	// GetBody. Zero means 4 MiB.
	MaxBody int64
}

// Member is one API key, deployment, region or replica, given as changes to the caller's request.
type Member struct {
	// Name stands for the member in events and snapshots, and is added to the call's [transport.Scope]. It
	// must be unique, and no secret. Empty means its host, with a short hash of its BaseURL and Header if
	// there is more to those than a host.
	Name string
	// BaseURL replaces [Config.BaseURL] in the request's URL, and any query that it has is added. Empty
	// leaves the URL as it is.
	BaseURL string
	// Header is set on the request, and holds the member's credential. A name with no values removes that
	// header. A member that has a credential, or is at another origin, gets none of the caller's.
	Header http.Header
	// Keep names the caller's credentials, as headers or query parameters, that this member gets all the
	// same, such as "Authorization" for a replica.
	Keep []string
	// Rewrite changes copies of the path, query and headers, after the fields above. An error, or a change
	// of origin, skips the member. It also runs for members that are considered and not chosen, so it
	// should be quick.
	Rewrite func(ctx context.Context, u *url.URL, h http.Header) error
	// RewriteBody is Rewrite for the body, and must not change its argument. It is not called for a request
	// with no body. A body over MaxBody skips the member.
	RewriteBody func(ctx context.Context, body []byte) ([]byte, error)
	// Weight is the member's share of the calls while all have room. Zero means 1.
	Weight float64
}

// Validate names every bad field. It prints no URL and no header's value, which may be secret.
func (c Config) Validate() error {
	base, _ := rewrite.ParseBase(c.BaseURL)
	return check.Config("pool.Config", append(checkMembers(base, c.Members),
		rewrite.CheckClientBase(c.BaseURL),
		check.Field("BaseURL", "empty", c.BaseURL != "", "must be set"),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.NotNegative("MaxKeys", c.MaxKeys),
		check.NotNegative("MaxBody", c.MaxBody),
	)...)
}

func checkMembers(clientBase *url.URL, members []Member) (results []error) {
	if n := len(members); n == 0 || n > maxMembers {
		return []error{check.Field("Members", fmt.Sprint(n, " long"), false, fmt.Sprint("must have from 1 to ", maxMembers))}
	}
	named := make(map[string]bool, len(members))
	for i, m := range members {
		field, name := fmt.Sprintf("Members[%d].", i), m.name(clientBase)
		results = append(results, rewrite.Check(field, m.BaseURL, m.Header)...)
		results = append(results,
			check.Field(field+"Name", fmt.Sprintf("%q", name), !named[name], "must differ from the other members'"),
			check.Field(field+"Weight", m.Weight, m.Weight == 0 || m.Weight >= 1/maxWeight && m.Weight <= maxWeight, "must be from 0.000001 to 1,000,000"))
		named[name] = true
	}
	return results
}

type affinityKey struct{}

// WithAffinity sends the calls made with the context to the member that key maps to, such as a
// conversation's id, so that they find its prompt cache. While that member is full or set aside they go to
// the key's next choice. The mapping is the same in every process. An empty key removes the affinity.
func WithAffinity(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, affinityKey{}, key)
}
