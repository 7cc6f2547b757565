package settings

import (
	"cmp"
	"maps"
	"math"
	"path/filepath"
	"time"

	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
)

const maxPriceFileSize = 32 << 20

func (s stackSection) isForModels() bool { return s.LLM != nil && isOn(s.LLM.Enabled) }

// overlay returns the entries of given, and over them those of the file.
func overlay[S, V any](given map[string]V, file map[text]S, convert func(S) V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, given)
	for key, section := range file {
		all[string(key)] = convert(section)
	}
	return all
}

// setModels lays the llm section over what the program gave.
func (p *plan) setModels(ps *problems, at path, cfg llm.Config) {
	s := p.section.LLM
	if s.Models != nil {
		cfg.Models = plain(s.Models)
	}
	cfg.Tiers = overlay(cfg.Tiers, s.Tiers, plain[text])
	set(&cfg.ModelTimeout, s.ModelTimeout)
	if s.LastResort != nil {
		cfg.LastResort = llm.Reply(string(*s.LastResort))
	}
	setFlag(&cfg.StreamUsage, s.StreamUsage)
	set(&cfg.MaxQueue, p.section.Queue.MaxLength)
	cfg.Quotas = overlay(cfg.Quotas, s.Quotas, func(q *quotaSection) llm.Quota {
		return llm.Quota{Tokens: q.Tokens.perMinute(), Input: q.Input.perMinute(), Output: q.Output.perMinute()}
	})

	cfg.Prices = overlay(cfg.Prices, s.Prices, (*priceSection).price)
	for model, price := range s.readPriceFile(ps, at) {
		if s.Prices[text(model)] == nil {
			cfg.Prices[model] = price
		}
	}
	if set(&cfg.MaxSpend, s.MaxSpend); s.MaxSpend != nil && *s.MaxSpend == 0 {
		ps.add(at.key("max_spend"), "must be above $0; for no cap, remove it")
	}
	if b := s.Budgets; b.Default != nil || len(b.Tenants) > 0 {
		if len(cfg.Prices) == 0 {
			ps.add(at.key("budgets"), "needs prices")
			return
		}
		cfg.Budgets.For = b.lookUp(cfg.Budgets.For)
	}
	if zone := s.Budgets.TimeZone; zone != nil {
		cfg.Budgets.Location, _ = time.LoadLocation(string(*zone)) // it has been loaded once
	}
	cfg.Stack, p.llm = p.Config, &cfg
	ps.explain(at, cfg.Validate())
}

// perMinute is zero for no limit, and only then.
func (q *quota) perMinute() int {
	if q == nil || *q == limiter.Unlimited {
		return 0
	}
	return int(min(max(1, math.Round(float64(*q)*time.Minute.Seconds())), math.MaxInt32))
}

func (s *priceSection) price() llm.Price {
	// In a Price, zero would mean another field's price. One billionth of a dollar is as near to free as it gets.
	optional := func(p *price) llm.Money {
		if p == nil {
			return 0
		}
		return max(1, llm.Money(*p))
	}
	return llm.Price{
		Input: llm.Money(s.Input), Output: llm.Money(s.Output), Cached: optional(s.Cached),
		CacheWrite: optional(s.CacheWrite), CacheWriteHour: optional(s.CacheWriteHour), Reasoning: optional(s.Reasoning),
	}
}

func (s *llmSection) readPriceFile(ps *problems, at path) map[string]llm.Price {
	if s.PriceFile == nil {
		if len(s.PriceProviders) > 0 {
			ps.add(at.key("price_providers"), "needs price_file")
		}
		return nil
	}
	file := string(*s.PriceFile)
	if !filepath.IsAbs(file) {
		file = filepath.Join(filepath.Dir(ps.file), file)
	}
	var prices map[string]llm.Price
	data, err := readAtMost(file, maxPriceFileSize)
	if err == nil {
		prices, err = llm.ParsePrices(data, plain(s.PriceProviders)...)
	}
	if err != nil {
		ps.add(at.key("price_file"), "cannot be used: "+err.Error())
	}
	return prices
}

// lookUp returns a BudgetConfig.For. others, which may be nil, has the tenants that the file does not cover.
func (s budgetsSection) lookUp(others func(string) llm.Budget) func(string) llm.Budget {
	return func(tenant string) llm.Budget {
		if b := cmp.Or(s.Tenants[text(tenant)], s.Default); b != nil {
			return llm.Budget{Day: b.Day.limit(), Month: b.Month.limit()}
		}
		if others != nil {
			return others(tenant)
		}
		return llm.Budget{}
	}
}

// limit is m as a Budget has it, where zero is no limit and a negative amount allows nothing.
func (m *money) limit() llm.Money {
	if m == nil {
		return 0
	}
	return cmp.Or(llm.Money(*m), -1)
}
