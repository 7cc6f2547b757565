package quota

import (
	"net/http"
	"strings"
	"time"
)

// namedFamilies are the families whose shape is known, or whose name other packages rely on. Any
// other is read by pattern, as a window, and is named after its header.
var namedFamilies = [...]family{
	// OpenAI, Azure OpenAI, Groq
	{prefix: "X-Ratelimit-", suffix: "-Requests", name: "requests", shape: Bucket},
	{prefix: "X-Ratelimit-", suffix: "-Tokens", name: "tokens", unit: Tokens, shape: Bucket},
	{prefix: "X-Ratelimit-", suffix: "-Project-Tokens", name: "project-tokens", unit: Tokens, shape: Bucket},
	// Anthropic
	{prefix: "Anthropic-Ratelimit-Requests-", name: "requests", shape: Bucket},
	{prefix: "Anthropic-Ratelimit-Tokens-", name: "tokens", unit: Tokens, shape: Bucket},
	{prefix: "Anthropic-Ratelimit-Input-Tokens-", name: "input-tokens", unit: InputTokens, shape: Bucket},
	{prefix: "Anthropic-Ratelimit-Output-Tokens-", name: "output-tokens", unit: OutputTokens, shape: Bucket},
	// GitHub, Discord, OpenRouter, Laravel, Jira
	{prefix: "X-Ratelimit-", name: "x-ratelimit"},
	// X, Okta
	{prefix: "X-Rate-Limit-", name: "x-rate-limit"},
	// IETF drafts up to 06, Docker Hub
	{prefix: "Ratelimit-", name: "ratelimit"},
}

// quotaMarks are the words that make a header's name that of a quota.
var quotaMarks = [...]string{"Ratelimit", "Rate-Limit", "Tokenlimit"}

func unitOfWord(word string) Unit {
	switch word {
	case "Tokens", "Token", "Tokenlimit":
		return Tokens
	case "Input", "Prompt":
		return InputTokens
	case "Output", "Generated", "Completion":
		return OutputTokens
	case "Points", "Cost", "Complexity", "Credits", "Bytes", "Images", "Audio", "Ratelimitbysize":
		return Other
	}
	return Requests
}

func periodOfWord(word string) time.Duration {
	const day = 24 * time.Hour
	switch word {
	case "Second", "Secondly", "Sec", "s":
		return time.Second
	case "Minute", "Min", "m":
		return time.Minute
	case "Hour", "Hourly", "hour", "h":
		return time.Hour
	case "Day", "Daily", "d":
		return day
	case "Week", "Weekly":
		return 7 * day
	case "Month", "Monthly":
		return 30 * day
	}
	return 0
}

// softLimitHeader is how Fireworks says that its limits are a guaranteed minimum. Keeping to them
// would give up what it serves beyond.
const softLimitHeader = "X-Ratelimit-Over-Limit"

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
