package signal

import (
	"net/http"
	"strings"
	"time"
)

// bodyMatters reports whether the body of a failure with this status can change its verdict.
func bodyMatters(status int) bool {
	switch status {
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusForbidden, http.StatusRequestTimeout, http.StatusConflict,
		http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusTooManyRequests, statusNoCapacity,
		http.StatusServiceUnavailable, statusOverBandwidth:
		return true
	}
	return false
}

// errorCode is where most services put the code of an error.
const errorCode = "code error error.code error.type error.details.error_code"

// vendors has the answers whose status misleads. The first rule that fits decides, so the narrower come
// first. A rule for 200 sees only an answer that has errors and no data.
var vendors = []rule{
	// A first try with the same key is still running.
	{
		name: "Adyen, transient", statuses: []int{409, 422}, kind: Conflict, effect: MayHaveRun,
		when: all(header("Transient-Error", is("true", "True"))),
	},
	{
		name: "Adyen, in progress", statuses: []int{409, 422}, kind: Conflict, effect: MayHaveRun,
		when: all(at("errorCode", is("704"))),
	},
	{
		name: "Stripe and PayPal, in progress", statuses: []int{400, 409, 422, 429}, kind: Conflict, effect: MayHaveRun,
		when: all(at("error.code name details.issue", is("idempotency_key_in_use", "PREVIOUS_REQUEST_IN_PROGRESS"))),
	},
	{
		name: "DynamoDB, in progress", statuses: []int{400}, kind: Conflict, effect: MayHaveRun,
		when: all(awsCode("TransactionInProgressException")),
	},

	// An earlier request with the same key and other parameters got through. A caller who was told that
	// nothing had run would take a new key, and pay twice.
	{
		name: "a key that was used before", statuses: []int{400, 422}, kind: Final, effect: MayHaveRun,
		when: all(at(errorCode+" errors.code", is("idempotency_error", "idempotency_key_reused", "IDEMPOTENCY_KEY_REUSED"))),
	},
	{
		name: "AWS, a token that was used before", statuses: []int{400}, kind: Final, effect: MayHaveRun,
		when: all(awsCode("IdempotentParameterMismatch", "IdempotentParameterMismatchException")),
	},

	// No wait will help.
	{
		name: "DashScope, passing", statuses: []int{429}, kind: Throttled, // it borrows the code of the next rule
		when: all(at("message error.message", has("#token-limit"))),
	},
	{
		name: "OpenAI and Anthropic, no credit", statuses: []int{400, 402, 403, 429}, kind: Spent,
		when: all(at(errorCode, is("insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded",
			"project_spend_limit_exceeded", "organization_usage_limit_exceeded", "enforced_spend_limit_reached", "billing_error"))),
	},
	{
		name: "Anthropic, spend limit", statuses: []int{400, 402, 403, 429}, kind: Spent,
		when: all(at("error.message", has("credit balance is too low", "specified API usage limits", "specified workspace API usage limits"))),
	},
	{
		name: "Google, daily", statuses: []int{403, 429}, kind: Spent,
		when: all(at("error.errors.reason", is("dailyLimitExceeded"))),
	},
	{
		name: "Salesforce, daily", statuses: []int{403}, kind: Spent,
		when: all(at("errorCode", is("REQUEST_LIMIT_EXCEEDED")), at("message", has("TotalRequests"))),
	},
	{name: "X, a user's day", statuses: []int{429}, kind: Spent, when: all(header("X-User-Limit-24hour-Remaining", is("0")))},
	{name: "X, an app's day", statuses: []int{429}, kind: Spent, when: all(header("X-App-Limit-24hour-Remaining", is("0")))},
	{
		name: "OpenAI, too large", statuses: []int{403, 429}, kind: Oversized,
		when: all(at("error.message", has("Request too large for"))),
	},
	{name: "Groq, too large", statuses: []int{413}, kind: Oversized, when: all(at(errorCode, is("rate_limit_exceeded")))},
	{
		name: "Connect and gRPC, reply too large", statuses: []int{429}, kind: Oversized, effect: MayHaveRun,
		when: all(at("message", has("exceeds sendMaxBytes", "send message larger than max"))),
	},
	{
		name: "Connect and gRPC, request too large", statuses: []int{429}, kind: Oversized,
		when: all(at("code", is("resource_exhausted", "8")), at("message", has("larger than", "too large"))),
	},
	{
		name: "Shopify GraphQL, too costly", statuses: []int{200}, kind: Oversized,
		when: all(at("errors.extensions.code", is("MAX_COST_EXCEEDED"))),
	},

	// This call alone should try again.
	{
		name: "Kubernetes, disruption budget", statuses: []int{429}, kind: Declined,
		when: all(at("details.causes.reason message", has("DisruptionBudget", "disruption budget"))),
	},
	{name: "Stripe, locked object", statuses: []int{429}, kind: Declined, when: all(at("error.code", is("lock_timeout")))},
	{name: "Groq, no flex capacity", statuses: []int{498}, kind: Declined, when: all(at(errorCode, is("capacity_exceeded")))},
	{name: "S3, upload stalled", statuses: []int{400}, kind: Declined, when: all(awsCode("RequestTimeout"))},
	{name: "AWS, timed out", statuses: []int{400}, kind: Declined, effect: MayHaveRun, when: all(awsCode("RequestTimeoutException"))},

	// Throttles.
	{
		name: "AWS, one resource", statuses: []int{400, 403, 429, 503}, kind: Throttled, local: true,
		when: all(awsCode("LimitExceededException", "PriorRequestNotComplete")),
	},
	{
		name: "AWS", statuses: []int{400, 403, 429, 503, 509}, kind: Throttled,
		when: all(awsCode("Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "RequestThrottledException",
			"TooManyRequestsException", "ProvisionedThroughputExceededException", "RequestLimitExceeded", "BandwidthLimitExceeded",
			"SlowDown", "EC2ThrottledException")),
	},
	{
		name: "Google", statuses: []int{403}, kind: Throttled,
		when: all(at("error.errors.reason error.details.reason", is("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"))),
	},
	{name: "Salesforce", statuses: []int{403}, kind: Throttled, when: all(at("errorCode", is("REQUEST_LIMIT_EXCEEDED")))},
	{name: "Meta, platform", statuses: []int{400, 403}, kind: Throttled, when: all(at("error.code", is("4", "17", "32", "613")), fromMeta)},
	{name: "Meta, business", statuses: []int{400, 403}, kind: Throttled, when: all(at("error.code", between(80000, 80014)))},
	{
		name: "GitHub, secondary", statuses: []int{200, 403, 429}, kind: Throttled, global: true, wait: time.Minute,
		when: all(at("documentation_url message errors.message", has("secondary-rate-limits", "#abuse-rate-limits", "secondary rate limit"))),
	},
	{
		name: "Binance, ban", statuses: []int{http.StatusTeapot, statusCalmDown}, kind: Throttled, global: true,
		when: all(header("Retry-After", between(0, 1e18))),
	},
	{name: "Slack", statuses: []int{429}, kind: Throttled, local: true, when: all(at("ok", is("false")), at("error", is("ratelimited", "rate_limited")))},
	{
		name: "GraphQL", statuses: []int{200, 400}, kind: Throttled,
		when: all(at("errors.type errors.code errors.extensions.code", isThrottleCode)),
	},
	{name: "a common code", statuses: []int{400, 403}, kind: Throttled, when: all(at(errorCode+" errorCode error_code", isThrottleCode))},
}

// fromMeta tells Meta's small error codes from those of other services.
var fromMeta = at("error.type error.message", has("OAuthException", "(#", "limit reached"))

func isThrottleCode(code string) bool {
	switch fold(code) {
	case "throttled", "ratelimit", "ratelimited", "ratelimitexceeded", "toomanyrequests":
		return true
	}
	return false
}

// awsCode matches the code of an error in any of AWS's protocols. It may follow a namespace and "#",
// and come before ":" and a URL.
func awsCode(codes ...string) condition {
	matches := is(codes...)
	return condition{
		header: "X-Amzn-Errortype", paths: []string{"__type", "code", "Code", "Error.Code", "Errors.Error.Code"},
		matches: func(value string) bool {
			value, _, _ = strings.Cut(value, ":")
			return matches(value[strings.LastIndexByte(value, '#')+1:])
		},
	}
}
