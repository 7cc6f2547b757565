package llm_test

import (
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
)

const priceFile = `{
  "sample_spec": {"input_cost_per_token": 0.0, "max_tokens": "a description"},
  "a": {"mode": "chat", "max_tokens": 8192, "input_cost_per_token": 3e-06, "output_cost_per_token": 1.5e-05,
        "cache_read_input_token_cost": 3e-07, "cache_creation_input_token_cost": 3.75e-06, "cache_creation_input_token_cost_above_12hr": 9e-06,
        "input_cost_per_token_above_200k_tokens": 6e-06, "input_cost_per_token_batches": 1e-06, "output_cost_per_reasoning_token": null},
  "b": {"input_cost_per_token": 0.000001},
  "fast/b": {"input_cost_per_token": "2e-8", "output_cost_per_token": 0, "cache_read_input_token_cost": 0},
  "half a price": {"mode": "chat", "input_cost_per_token": 1e-6},
  "painter": {"mode": "image_generation", "output_cost_per_image": 0.04}
}`

func TestParsePrices(t *testing.T) {
	a := llm.Price{Input: 3 * llm.Dollar, Output: 15 * llm.Dollar, Cached: llm.Dollars(0.3), CacheWrite: llm.Dollars(3.75), CacheWrite12Hours: 9 * llm.Dollar}
	long := a
	long.Input, a.Long, a.LongAbove = 6*llm.Dollar, &long, 200_000
	fast := llm.Price{Input: llm.Dollars(0.02), Cached: 1}
	for _, text := range []string{priceFile, "\uFEFF" + strings.ReplaceAll(priceFile, "\n", "\r\n")} {
		if got, err := llm.ParsePrices([]byte(text)); err != nil || !reflect.DeepEqual(got, map[string]llm.Price{"a": a, "b": {Input: llm.Dollar}, "fast/b": fast}) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	if got, err := llm.ParsePrices([]byte(priceFile), "fast"); err != nil || got["b"] != fast {
		t.Errorf("with a provider: %+v, %v", got["b"], err)
	}
	if _, err := llm.ParsePrices([]byte(priceFile), "fsat"); err == nil || !strings.Contains(err.Error(), `"fsat/"`) {
		t.Errorf("a misspelt provider gave %v", err)
	}
}

func TestABadEntryIsNamedAndTheRestAreKept(t *testing.T) {
	for entry, want := range map[string]string{
		`{"input_cost_per_token":-1e-6}`:                             "input_cost_per_token is",
		`{"input_cost_per_token":2.5}`:                               "for one token",
		`{"input_cost_per_token":"0,000003"}`:                        `"0,000003"`,
		`{"input_cost_per_token":"NaN"}`:                             "NaN",
		`{"input_cost_per_token":1e-6,"output_cost_per_token":true}`: "output_cost_per_token is",
		`{"input_cost_per_token":1e-6,"Output_cost_per_tokens":0.1}`: `should be "output_cost_per_token"`,
		`0.5`: "must be an object",
	} {
		got, err := llm.ParsePrices([]byte(`{"good":{"input_cost_per_token":1e-6},"bad":` + entry + `}`))
		if len(got) != 1 || err == nil || !strings.Contains(err.Error(), `entry "bad"`) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, %v", entry, got, err)
		}
	}
	for file, want := range map[string]string{"": "line 1", "{\n\"a\":{},\n}": "line 3", "[]": "one object", "null": "no entry", `{"a":{"input":3}}`: "no entry"} {
		if got, err := llm.ParsePrices([]byte(file)); got != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v", file, got, err)
		}
	}
}

func TestSetPrices(t *testing.T) {
	const longLived = `{"usage":{"input_tokens":100,"input_tokens_details":{"cache_write_tokens":100,"cache_write_tokens_details":{"ttl_12h_tokens":100}}}}`
	stack, _ := scripted(llm.Config{Prices: dollarAToken, MaxSpend: 10 * llm.Dollar},
		used(1, 0), used(200_000, 0), used(200_001, 0), testkit.Answer(http.StatusOK, longLived))
	wantCost := func(want llm.Money) {
		t.Helper()
		if post(t.Context(), stack, chatURL, hello); stack.Report().Total.Cost != want {
			t.Errorf("cost %v, want %v", stack.Report().Total.Cost, want)
		}
		stack.ResetReport()
	}
	loop := &llm.Price{LongAbove: 1}
	loop.Long = loop
	for _, bad := range []map[string]llm.Price{nil, {"a": {Output: -1}}, {"a": {LongAbove: 5}}, {"a": *loop}} {
		if stack.SetPrices(bad) == nil {
			t.Errorf("%+v was taken", bad)
		}
	}
	wantCost(llm.Dollar)
	prices, _ := llm.ParsePrices([]byte(priceFile))
	if err := stack.SetPrices(prices); err != nil {
		t.Fatal(err)
	}
	prices["a"].Long.Input = 0
	wantCost(llm.Dollars(0.6))
	wantCost(llm.Dollars(1.200006))
	wantCost(llm.Dollars(0.0009))
}

func FuzzParsedPricesAreValid(f *testing.F) {
	f.Add([]byte(priceFile))
	f.Fuzz(func(t *testing.T, file []byte) {
		prices, _ := llm.ParsePrices(file, "fast")
		if err := (llm.Config{Prices: prices}).Validate(); err != nil {
			t.Fatal(err)
		}
	})
}
