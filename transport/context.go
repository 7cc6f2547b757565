package transport

import (
	"context"
	"math"
	"time"
)

// Values for a MaxWait field, where zero means the default.
const (
	// NoWait refuses a call that would have to wait at all.
	NoWait time.Duration = -1
	// Forever leaves the wait bounded by the call's context alone.
	Forever time.Duration = math.MaxInt64
)

type (
	tenantKey  struct{}
	scopeKey   struct{}
	maxWaitKey struct{}
)

// WithTenant says on whose behalf calls are made. Tenants that share an API key share that key's
// quota, and while calls wait for it each tenant gets a fair part. The name appears in events and
// errors, so it should not be a secret.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// Tenant returns the tenant set by [WithTenant], or "".
func Tenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// WithScope narrows the part of a host that calls belong to, such as one model. The breaker, the
// adaptive limiter and the retry budget keep separate state for each scope. Nested scopes are
// joined with a slash.
func WithScope(ctx context.Context, scope string) context.Context {
	if scope == "" {
		return ctx
	}
	if outer := Scope(ctx); outer != "" {
		scope = outer + "/" + scope
	}
	return context.WithValue(ctx, scopeKey{}, scope)
}

// Scope returns the scope set by [WithScope], or "".
func Scope(ctx context.Context) string {
	scope, _ := ctx.Value(scopeKey{}).(string)
	return scope
}

// WithMaxWait gives each call made with the context one allowance for waiting, summed over all its
// queues and backoffs, in place of each layer's MaxWait. Zero or less means that it never waits.
func WithMaxWait(ctx context.Context, allowance time.Duration) context.Context {
	return context.WithValue(ctx, maxWaitKey{}, max(0, allowance))
}

// MaxWait returns the allowance set by [WithMaxWait], and whether there is one.
func MaxWait(ctx context.Context) (allowance time.Duration, ok bool) {
	allowance, ok = ctx.Value(maxWaitKey{}).(time.Duration)
	return allowance, ok
}
