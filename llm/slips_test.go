package llm_test

import (
	"log"
	"strings"
	"testing"

	"github.com/steady/steady/llm"
)

func TestAnAmountWithoutDollarsIsWarnedOf(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)

	stack := llm.New(llm.Config{Prices: map[string]llm.Price{"free": {}, "cheap": {Input: llm.Dollars(0.005)}}, MaxSpend: llm.Dollars(0.01)})
	if logged.Len() > 0 {
		t.Errorf("real prices drew %q", &logged)
	}
	llm.New(llm.Config{Prices: map[string]llm.Price{"large": {Input: 3, Output: 15}}})
	llm.New(llm.Config{Prices: map[string]llm.Price{"free": {}}, MaxSpend: 50})
	if err := stack.SetPrices(map[string]llm.Price{"large": {Input: llm.Dollars(3), Output: 15}}); err != nil {
		t.Error(err)
	}
	for _, want := range []string{`Prices["large"].Input is $0.000000003; for $3, write llm.Dollars(3)`, "MaxSpend is", `Prices["large"].Output is`} {
		if !strings.Contains(logged.String(), want) {
			t.Errorf("%q is missing from %q", want, &logged)
		}
	}
}
