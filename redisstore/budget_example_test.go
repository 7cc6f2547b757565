package redisstore_test

import (
	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/llm"
	"github.com/steady/steady/redisstore"
)

func ExampleNewBudget() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer func() { _ = rdb.Close() }()

	_ = llm.New(llm.Config{
		Prices: map[string]llm.Price{"small": {Input: llm.Dollars(0.15), Output: llm.Dollars(0.60)}},
		Budgets: llm.BudgetConfig{
			For:   func(string) llm.Budget { return llm.Budget{Month: 300 * llm.Dollar} },
			Store: redisstore.NewBudget(rdb, redisstore.Config{}),
		},
	})
}
