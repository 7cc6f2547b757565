package quota

import (
	"cmp"
	"net/http"
	"strings"
	"time"
)

// dialects is a set of the groups of headers that a response has.
type dialects uint8

const (
	openAI dialects = 1 << iota // also Azure and Groq
	anthropic
	plain // also GitHub, Discord and OpenRouter
	hyphenated
	ietfSeparate // drafts up to 06
	ietfFields   // drafts from 07
	shopify
)

func dialectOf(header string) dialects {
	switch header {
	case "X-Ratelimit-Remaining-Requests", "X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Remaining-Project-Tokens":
		return openAI
	case "Anthropic-Ratelimit-Requests-Remaining", "Anthropic-Ratelimit-Tokens-Remaining",
		"Anthropic-Ratelimit-Input-Tokens-Remaining", "Anthropic-Ratelimit-Output-Tokens-Remaining":
		return anthropic
	case "X-Ratelimit-Remaining":
		return plain
	case "X-Rate-Limit-Remaining":
		return hyphenated
	case "Ratelimit-Remaining":
		return ietfSeparate
	case "Ratelimit":
		return ietfFields
	case shopifyHeader:
		return shopify
	}
	return 0
}

// family is a quota that is stated in three headers.
type family struct {
	dialect                 dialects
	name                    string
	unit                    Unit
	shape                   Shape
	limit, remaining, reset string
}

var families = [...]family{
	newFamily(openAI, "requests", Requests, Bucket, "X-Ratelimit-*-Requests"),
	newFamily(openAI, "tokens", Tokens, Bucket, "X-Ratelimit-*-Tokens"),
	newFamily(openAI, "project-tokens", Tokens, Bucket, "X-Ratelimit-*-Project-Tokens"),
	newFamily(anthropic, "requests", Requests, Bucket, "Anthropic-Ratelimit-Requests-*"),
	newFamily(anthropic, "tokens", Tokens, Bucket, "Anthropic-Ratelimit-Tokens-*"),
	newFamily(anthropic, "input-tokens", InputTokens, Bucket, "Anthropic-Ratelimit-Input-Tokens-*"),
	newFamily(anthropic, "output-tokens", OutputTokens, Bucket, "Anthropic-Ratelimit-Output-Tokens-*"),
	newFamily(plain, "x-ratelimit", Requests, Window, "X-Ratelimit-*"),
	newFamily(hyphenated, "x-rate-limit", Requests, Window, "X-Rate-Limit-*"),
	newFamily(ietfSeparate, "ratelimit", Requests, Window, "Ratelimit-*"),
}

func newFamily(dialect dialects, name string, unit Unit, shape Shape, pattern string) family {
	header := func(part string) string { return strings.Replace(pattern, "*", part, 1) }
	return family{dialect, name, unit, shape, header("Limit"), header("Remaining"), header("Reset")}
}

func (f *family) read(h http.Header) (Reading, bool) {
	remaining, ok := Decimal(first(h, f.remaining))
	if !ok {
		return Reading{}, false
	}
	r := Reading{Name: f.name, Unit: f.unit, Shape: f.shape, Remaining: remaining}
	// Early IETF drafts, and proxies that follow them, list the policies after the limit.
	limit, policies := cut(first(h, f.limit), ',')
	limit, params := cut(limit, ';')
	r.Limit, _ = Decimal(limit)
	r.Period = cmp.Or(seconds(param(params, ';', "w")), periodOf(r.Limit, policies))
	reset := first(h, f.reset)
	switch f.dialect {
	case plain:
		reset = cmp.Or(first(h, "X-Ratelimit-Reset-After"), reset)
		bucket := first(h, "X-Ratelimit-Bucket")
		r.Resource, r.PerOwner = cmp.Or(first(h, "X-Ratelimit-Resource"), bucket), bucket != ""
	case ietfSeparate:
		r.Period = cmp.Or(r.Period, periodOf(r.Limit, h[policyHeader]...))
	}
	r.setReset(reset, h)
	return r.Sound()
}

const shopifyHeader = "X-Shopify-Shop-Api-Call-Limit"

// shopifyPeriod follows from the standard plan: a bucket of 40 that leaks 2 a second.
const shopifyPeriod = 20 * time.Second

func appendShopify(dst []Reading, h http.Header) []Reading {
	usedText, sizeText, _ := strings.Cut(first(h, shopifyHeader), "/")
	used, ok := Decimal(usedText)
	size, _ := Decimal(sizeText)
	r, sound := Reading{
		Name: "shopify", Shape: Bucket, Limit: size, Period: shopifyPeriod, Remaining: max(0, size-used), Reset: NoReset,
	}.Sound()
	if !ok || !sound || r.Limit == 0 {
		return dst
	}
	return append(dst, r)
}
