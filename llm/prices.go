package llm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/check"
)

const (
	// maxBadEntries is how many bad entries an error names.
	maxBadEntries = 20
	// maxTiers bounds the chain of [Price.Long].
	maxTiers = 8
)

// priceFields are LiteLLM's names for the fields of a Price.
var priceFields = map[string]func(*Price) *Money{
	"input_cost_per_token":                       func(p *Price) *Money { return &p.Input },
	"output_cost_per_token":                      func(p *Price) *Money { return &p.Output },
	"cache_read_input_token_cost":                func(p *Price) *Money { return &p.Cached },
	"cache_creation_input_token_cost":            func(p *Price) *Money { return &p.CacheWrite },
	"cache_creation_input_token_cost_above_1hr":  func(p *Price) *Money { return &p.CacheWriteHour },
	"cache_creation_input_token_cost_above_12hr": func(p *Price) *Money { return &p.CacheWrite12Hours },
	"output_cost_per_reasoning_token":            func(p *Price) *Money { return &p.Reasoning },
}

var tierSuffix = regexp.MustCompile(`^(.*)_above_([1-9]\d{0,5})k_tokens$`)

// ParsePrices reads prices in the JSON format of LiteLLM's model_prices_and_context_window.json: an
// object with an entry for each model, in dollars for one token.
//
//	{"small": {"input_cost_per_token": 1.5e-7, "output_cost_per_token": 6e-7}}
//
// That file names many models with a provider before them, as in "groq/llama-3.3-70b-versatile", and
// requests do not. Give the providers that you call, and their models are also known by their bare
// names. The first provider to have a name wins, over an entry with no provider too.
//
// Entries with no price for tokens are left out. If some entries are bad, the error names them and
// the map holds the rest.
func ParsePrices(data []byte, providers ...string) (map[string]Price, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(data, &entries); err != nil {
		return nil, fmt.Errorf("llm.ParsePrices: %w", explainJSON(data, err))
	}
	delete(entries, "sample_spec") // the published file's description of itself
	prices := make(map[string]Price, len(entries))
	var bad []error
	for _, model := range slices.Sorted(maps.Keys(entries)) {
		switch price, priced, err := parseEntry(gjson.ParseBytes(entries[model])); {
		case err != nil:
			bad = append(bad, fmt.Errorf("llm.ParsePrices: entry %.200q: %w", model, err))
		case priced:
			prices[model] = price
		}
	}
	if len(bad) > maxBadEntries {
		bad = append(bad[:maxBadEntries], fmt.Errorf("llm.ParsePrices: %d more entries are bad", len(bad)-maxBadEntries))
	}
	if len(prices)+len(bad) == 0 {
		return nil, errors.New(`llm.ParsePrices: no entry has "input_cost_per_token"`)
	}
	return prices, errors.Join(append(bad, addBareNames(prices, providers))...)
}

// SetPrices replaces [Config.Prices] for the calls that begin from now on, and for waiting calls whose model
// had no price. If a price is not valid it names each bad one and changes nothing.
func (s *Stack) SetPrices(prices map[string]Price) error {
	capped := s.ledger.maxSpend.Load() > 0 || s.ledger.budgets != nil
	err := check.Config("llm.Config", append(checkPrices(prices),
		check.Field("Prices", "empty", len(prices) > 0 || !capped, "MaxSpend and Budgets would refuse every call"))...)
	if err == nil {
		warnOfSlips(prices, 0)
		s.ledger.setPrices(prices)
	}
	return err
}

func explainJSON(data []byte, err error) error {
	var syntax *json.SyntaxError
	if errors.As(err, &syntax) {
		return fmt.Errorf("line %d is not JSON in UTF-8: %w", bytes.Count(data[:syntax.Offset], []byte{'\n'})+1, err)
	}
	return errors.New("the file must be one object, with an entry for each model")
}

func addBareNames(prices map[string]Price, providers []string) (err error) {
	bare := map[string]Price{}
	for _, provider := range slices.Backward(providers) {
		found := false
		for model, price := range prices {
			if name, ok := strings.CutPrefix(model, provider+"/"); ok {
				bare[name], found = price, true
			}
		}
		if !found {
			err = errors.Join(err, fmt.Errorf("llm.ParsePrices: no entry's name begins with %q", provider+"/"))
		}
	}
	maps.Copy(prices, bare)
	return err
}

// rate is one figure of an entry, for prompts of more than above tokens.
type rate struct {
	field  string
	above  int64
	amount Money
}

func parseEntry(entry gjson.Result) (_ Price, priced bool, _ error) {
	if !entry.IsObject() {
		return Price{}, false, errors.New("it must be an object")
	}
	var rates []rate
	for key, value := range entry.ForEach {
		r := rate{field: key.Str}
		if strings.HasSuffix(r.field, "k_tokens") {
			if match := tierSuffix.FindStringSubmatch(r.field); match != nil {
				thousands, _ := strconv.ParseInt(match[2], 10, 64) // it is at most six digits
				r.field, r.above = match[1], thousands*1000
			}
		}
		if priceFields[r.field] == nil || value.Type == gjson.Null {
			if meant := misspelt(r.field); meant != "" {
				return Price{}, false, fmt.Errorf("%q should be %q", r.field, meant)
			}
			continue
		}
		dollars, err := strconv.ParseFloat(value.String(), 64)
		if err != nil || !(0 <= dollars && dollars < 1) {
			return Price{}, false, fmt.Errorf("%s is %.40q: it must be a number from 0 to under 1, the dollars for one token", key.Str, value.String())
		}
		if r.amount = Dollars(dollars * tokensPerPrice); strings.HasPrefix(r.field, "cache") {
			r.amount = max(r.amount, 1) // in a Price, zero would mean the price of Input
		}
		rates = append(rates, r)
	}
	has := func(field string) bool {
		return slices.ContainsFunc(rates, func(r rate) bool { return r.field == field && r.above == 0 })
	}
	// A model that writes text, and has half a price, must not pass for one whose other half is free.
	writes := slices.Contains([]string{"chat", "completion", "responses"}, entry.Get("mode").Str)
	if !has("input_cost_per_token") || writes && !has("output_cost_per_token") {
		return Price{}, false, nil
	}
	price := priceOf(rates)
	return price, true, errors.Join(price.check("")...)
}

// misspelt returns the field that name differs from only in case, punctuation or plurals.
func misspelt(name string) string {
	if priceFields[name] != nil || !strings.Contains(strings.ToLower(name), "cost") {
		return ""
	}
	return fieldsByStem[stemOf(name)]
}

var (
	notInStem    = strings.NewReplacer("_", "", "-", "", " ", "", "s", "")
	fieldsByStem = func() map[string]string {
		byStem := map[string]string{}
		for field := range priceFields {
			byStem[stemOf(field)] = field
		}
		return byStem
	}()
)

func stemOf(name string) string { return notInStem.Replace(strings.ToLower(name)) }

// priceOf chains the tiers. Each begins as a copy of the one below.
func priceOf(rates []rate) (price Price) {
	slices.SortStableFunc(rates, func(a, b rate) int { return cmp.Compare(a.above, b.above) })
	tier, above := &price, int64(0)
	for _, r := range rates {
		if r.above > above {
			next := *tier
			tier.Long, tier.LongAbove = &next, r.above
			tier, above = &next, r.above
		}
		*priceFields[r.field](tier) = r.amount
	}
	return price
}
