package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/steady/steady"
	"github.com/steady/steady/examples/chatbot/rush"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

// This file is all that a product with many tenants has to write. It states no quota: those are learned.

const dailyBudget = llm.Dollar / 2 // of each tenant

func newProductStack(base http.RoundTripper, baseURL string, keys []string) *llm.Stack {
	var members []pool.Member
	for i, key := range keys {
		members = append(members, pool.Member{Name: fmt.Sprint("key-", i+1), Header: http.Header{"Authorization": {"Bearer " + key}}})
	}
	return llm.New(llm.Config{
		Stack:       steady.Config{Base: base, Pools: []*pool.Pool{pool.New(pool.Config{BaseURL: baseURL, Members: members})}},
		Prices:      localPrices,
		StreamUsage: true,
		Budgets:     llm.BudgetConfig{For: func(string) llm.Budget { return llm.Budget{Day: dailyBudget} }},
	})
}

// onBehalfOf says whose call it is. The batch job gets what the customers leave.
func onBehalfOf(ctx context.Context, tenant string) context.Context {
	if tenant == rush.Batch {
		ctx = limiter.WithPriority(ctx, -1)
	}
	return transport.WithTenant(ctx, tenant)
}
