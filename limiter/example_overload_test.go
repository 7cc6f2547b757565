package limiter_test

import (
	"context"
	"fmt"

	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func ExampleWithWeight() {
	ctx := context.Background()
	ctx = transport.WithTenant(ctx, "acme")
	ctx = limiter.WithWeight(ctx, 3)   // three times the share of another tenant
	ctx = limiter.WithPriority(ctx, 1) // ahead of every call at the default of 0
	fmt.Println(transport.Tenant(ctx), transport.AttemptOf(ctx).Priority)
	// Output: acme 1
}
