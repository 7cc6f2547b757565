package signal

import (
	"net/http"
	"strings"
	"testing"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
)

const sec = time.Second

// vendorAnswers has at least one answer for each rule, under the rule's name. One with no name is a near
// miss, which no rule may fit.
var vendorAnswers = []sample{
	{"Adyen, transient", 422, "", []string{"Transient-Error", "true"}, Verdict{Kind: Conflict, Effect: MayHaveRun}},
	{"Adyen, in progress", 422, `{"status":422,"errorCode":"704","message":"request already processed or in progress"}`, nil, Verdict{Kind: Conflict, Effect: MayHaveRun}},
	{"", 422, `{"status":422,"errorCode":"101","message":"Invalid card number"}`, []string{"Transient-Error", "false"}, Verdict{}},
	{"Stripe and PayPal, in progress", 400, `{"error":{"code":"idempotency_key_in_use"}}`, nil, Verdict{Kind: Conflict, Effect: MayHaveRun}},
	{"Stripe and PayPal, in progress", 422, `{"details":[{"issue":"PREVIOUS_REQUEST_IN_PROGRESS"}]}`, nil, Verdict{Kind: Conflict, Effect: MayHaveRun}},
	{"DynamoDB, in progress", 400, `{"__type":"com.amazonaws.dynamodb.v20120810#TransactionInProgressException"}`, nil, Verdict{Kind: Conflict, Effect: MayHaveRun}},
	{"a key that was used before", 400, `{"error":{"type":"idempotency_error"}}`, nil, Verdict{Effect: MayHaveRun}},
	{"a key that was used before", 400, `{"errors":[{"code":"IDEMPOTENCY_KEY_REUSED"}]}`, nil, Verdict{Effect: MayHaveRun}},
	{"a key that was used before", 422, `{"code":"idempotency_key_reused"}`, nil, Verdict{Effect: MayHaveRun}},
	{"AWS, a token that was used before", 400, `<Response><Errors><Error><Code>IdempotentParameterMismatch</Code></Error></Errors></Response>`, nil, Verdict{Effect: MayHaveRun}},
	{"", 400, `{"error":{"type":"invalid_request_error","param":"idempotency_key"}}`, nil, Verdict{}},

	{"DashScope, passing", 429, `{"error":{"code":"insufficient_quota","message":"see https://help.test/error-code#token-limit"}}`, nil, Verdict{Kind: Throttled}},
	{"OpenAI and Anthropic, no credit", 429, `{"error":{"code":"insufficient_quota"}}`, nil, Verdict{Kind: Spent}},
	{"Anthropic, spend limit", 400, `{"error":{"message":"You have reached your specified workspace API usage limits."}}`, nil, Verdict{Kind: Spent}},
	{"Anthropic, spend limit", 400, `{"error":{"message":"Your credit balance is too low to access the Anthropic API."}}`, nil, Verdict{Kind: Spent}},
	{"", 400, `{"error":{"message":"max_tokens is required"}}`, nil, Verdict{}},
	{"Google, daily", 403, `{"error":{"errors":[{"reason":"dailyLimitExceeded"}]}}`, nil, Verdict{Kind: Spent}},
	{"Salesforce, daily", 403, `[{"message":"TotalRequests Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, nil, Verdict{Kind: Spent}},
	{"X, a user's day", 429, "", []string{"x-user-limit-24hour-remaining", "0", "x-rate-limit-remaining", "1079"}, Verdict{Kind: Spent}},
	{"X, an app's day", 429, "", []string{"x-app-limit-24hour-remaining", "0"}, Verdict{Kind: Spent}},
	{"", 429, "", []string{"x-user-limit-24hour-remaining", "9"}, Verdict{Kind: Throttled}},
	{"OpenAI, too large", 429, `{"error":{"type":"tokens","message":"Request too large for gpt-4o"}}`, nil, Verdict{Kind: Oversized}},
	{"Groq, too large", 413, `{"error":{"type":"tokens","code":"rate_limit_exceeded"}}`, []string{"Retry-After", "7"}, Verdict{Kind: Oversized}},
	{"", 413, "too large", nil, Verdict{}},
	{"Connect and gRPC, reply too large", 429, `{"code":"resource_exhausted","message":"message size 90 exceeds sendMaxBytes 10"}`, nil, Verdict{Kind: Oversized, Effect: MayHaveRun}},
	{"Connect and gRPC, request too large", 429, `{"code":"resource_exhausted","message":"message size 90 is larger than configured max 10"}`, nil, Verdict{Kind: Oversized}},
	{"", 429, `{"code":"resource_exhausted","message":"slow down"}`, nil, Verdict{Kind: Throttled}},
	{"Shopify GraphQL, too costly", 200, `{"errors":[{"extensions":{"code":"MAX_COST_EXCEEDED"}}]}`, nil, Verdict{Kind: Oversized, Effect: NotRun}},

	{"Kubernetes, disruption budget", 429, `{"kind":"Status","details":{"causes":[{"reason":"DisruptionBudget"}]}}`, []string{"Retry-After", "10"}, Verdict{Kind: Declined, Wait: 10 * sec}},
	{"", 429, `{"kind":"Status","reason":"TooManyRequests","details":{"retryAfterSeconds":1}}`, nil, Verdict{Kind: Throttled, Wait: sec}},
	{"Stripe, locked object", 429, `{"error":{"code":"lock_timeout"}}`, nil, Verdict{Kind: Declined}},
	{"Groq, no flex capacity", 498, `{"error":{"code":"capacity_exceeded"}}`, nil, Verdict{Kind: Declined}},
	{"", 498, `{"error":{"code":498,"message":"Invalid token"}}`, nil, Verdict{}},
	{"S3, upload stalled", 400, `<Error><Code>RequestTimeout</Code></Error>`, nil, Verdict{Kind: Declined}},
	{"AWS, timed out", 400, `{"__type":"RequestTimeoutException"}`, nil, Verdict{Kind: Declined, Effect: MayHaveRun}},

	{"AWS, one resource", 400, `<ErrorResponse><Error><Code>PriorRequestNotComplete</Code></Error></ErrorResponse>`, nil, Verdict{Kind: Throttled, Local: true}},
	{"AWS", 400, `{"__type":"com.amazonaws.dynamodb.v20120810#ThrottlingException"}`, nil, Verdict{Kind: Throttled}},
	{"AWS", 400, "", []string{"X-Amzn-ErrorType", "ThrottlingException:http://internal.test/#x"}, Verdict{Kind: Throttled}},
	{"AWS", 400, `<ErrorResponse xmlns="x"><Error><Type>Sender</Type><Code>Throttling</Code></Error></ErrorResponse>`, nil, Verdict{Kind: Throttled}},
	{"AWS", 503, `<?xml version="1.0" encoding="UTF-8"?><Error><Code>SlowDown</Code></Error>`, nil, Verdict{Kind: Throttled, Effect: NotRun}},
	{"AWS", 503, `<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>`, nil, Verdict{Kind: Throttled, Effect: NotRun}},
	{"AWS", 509, `<Error><Code>BandwidthLimitExceeded</Code></Error>`, nil, Verdict{Kind: Throttled, Effect: NotRun}},
	{"", 503, `<Error><Code>InternalError</Code><Key>SlowDown</Key></Error>`, nil, Verdict{Kind: Failed}},
	{"", 503, `<html><Code>SlowDown</Code></html>`, nil, Verdict{Kind: Failed}},
	{"Google", 403, `{"error":{"code":403,"errors":[{"domain":"usageLimits","reason":"userRateLimitExceeded"}]}}`, nil, Verdict{Kind: Throttled}},
	{"", 403, `{"error":{"code":403,"errors":[{"reason":"insufficientPermissions"}]}}`, nil, Verdict{}},
	{"Salesforce", 403, `[{"message":"ConcurrentPerOrgLongTxn Limit exceeded","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, nil, Verdict{Kind: Throttled}},
	{"Meta, platform", 403, `{"error":{"message":"(#4) Application request limit reached","type":"OAuthException","code":4}}`, nil, Verdict{Kind: Throttled}},
	{"Meta, business", 400, `{"error":{"code":80004}}`, nil, Verdict{Kind: Throttled}},
	{"", 400, `{"error":{"code":4,"message":"no such field"}}`, nil, Verdict{}},
	{"GitHub, secondary", 403, `{"documentation_url":"https://docs.test/#abuse-rate-limits"}`, nil, Verdict{Kind: Throttled, Wait: time.Minute, Global: true}},
	{"GitHub, secondary", 200, `{"errors":[{"message":"You have exceeded a secondary rate limit"}]}`, []string{"Retry-After", "3"}, Verdict{Kind: Throttled, Wait: 3 * sec, Global: true, Effect: NotRun}},
	{"Binance, ban", 418, "", []string{"Retry-After", "120"}, Verdict{Kind: Throttled, Wait: 2 * time.Minute, Global: true}},
	{"", 418, "a teapot", nil, Verdict{}},
	{"Slack", 429, `{"ok":false,"error":"ratelimited"}`, []string{"Retry-After", "30"}, Verdict{Kind: Throttled, Wait: 30 * sec, Local: true}},
	{"GraphQL", 200, `{"data":null,"errors":[{"type":"RATE_LIMITED"}]}`, []string{"X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "40"}, Verdict{Kind: Throttled, Wait: 40 * sec, Effect: NotRun}},
	{"GraphQL", 200, `{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}],"extensions":{"cost":{"requestedQueryCost":150,
		"throttleStatus":{"maximumAvailable":1000.0,"currentlyAvailable":50,"restoreRate":50.0}}}}`, nil, Verdict{Kind: Throttled, Wait: 2 * sec, Effect: NotRun}},
	{"GraphQL", 200, `{"errors":[{"path":["second"],"extensions":{"code":"THROTTLED"}}],"data":null}`, nil, Verdict{Kind: Throttled, Effect: MayHaveRun}},
	{"GraphQL", 400, `{"errors":[{"extensions":{"code":"RATELIMITED"}}]}`, nil, Verdict{Kind: Throttled}},
	{"a common code", 403, `{"code":"rate_limit_exceeded"}`, nil, Verdict{Kind: Throttled}},
	{"", 400, `{"error":"invalid","input":{"code":"rate_limit_exceeded","retry_after":900}}`, nil, Verdict{}},
}

func TestVendors(t *testing.T) {
	tested := map[string]bool{}
	for _, c := range vendorAnswers {
		c.check(t)
		resp := c.response()
		fitted := ""
		if r := (&answer{c.status, resp.Header, parseFields([]byte(c.body))}).match(); r != nil {
			fitted = r.name
		}
		if tested[fitted] = true; fitted != c.name {
			t.Errorf("%d %s fits the rule %q, want %q", c.status, c.body, fitted, c.name)
		}
	}
	for _, r := range vendors {
		if !tested[r.name] {
			t.Errorf("the rule %q has no answer in this test", r.name)
		}
	}
}

// anyService has what is recognised by its form, whoever sends it.
var anyService = []sample{
	{"epoch seconds", 429, "", []string{"Date", date, "Retry-After", "946684760"}, Verdict{Kind: Throttled, Wait: 20 * sec}},
	{"epoch milliseconds", 429, "", []string{"Date", date, "Retry-After", "946684760000"}, Verdict{Kind: Throttled, Wait: 20 * sec}},
	{"an instant just past", 429, "", []string{"Date", date, "Retry-After", "946684739"}, Verdict{Kind: Throttled}},
	{"nines mean never", 429, "", []string{"Date", "Tue, 14 Oct 2025 23:59:30 GMT", "Retry-After", "999999999"}, Verdict{Kind: Throttled, Wait: MaxWait}},
	{"RFC 3339", 429, "", []string{"Date", date, "Retry-After", "1999-12-31T23:59:30Z"}, Verdict{Kind: Throttled, Wait: 30 * sec}},
	{"a prefixed wait", 429, "", []string{"X-RateLimit-Retry-After", "8"}, Verdict{Kind: Throttled, Wait: 8 * sec}},
	{"a prefixed wait proves nothing", 503, "", []string{"X-RateLimit-Retry-After", "8"}, Verdict{Kind: Failed}},
	{"a lone reset", 429, "", []string{"x-ratelimit-reset-tokens", "55"}, Verdict{Kind: Throttled, Wait: 55 * sec}},
	{"a lone reset, hyphenated", 429, "", []string{"x-rate-limit-reset-tokens", "55"}, Verdict{Kind: Throttled, Wait: 55 * sec}},
	{"the reset of a quota that is not spent", 429, "", []string{"x-ratelimit-remaining", "5", "x-ratelimit-reset", "55"}, Verdict{Kind: Throttled}},
	{"a lone reset does not make a 403 a throttle", 403, "", []string{"x-ratelimit-reset", "55"}, Verdict{}},
	{"Discord's scope", 429, "", []string{"X-RateLimit-Scope", "shared"}, Verdict{Kind: Throttled, Local: true}},

	{"a nested wait", 429, `{"ok":false,"parameters":{"retry_after":14}}`, nil, Verdict{Kind: Throttled, Wait: 14 * sec}},
	{"a wait with a unit", 429, `{"errcode":"M_LIMIT_EXCEEDED","retry_after_ms":2000}`, nil, Verdict{Kind: Throttled, Wait: 2 * sec}},
	{"a protobuf duration", 429, `{"details":[{"retry_delay":{"seconds":"7"}}]}`, nil, Verdict{Kind: Throttled, Wait: 7 * sec}},
	{"a wait in XML", 429, `<Error><RetryAfterSeconds>5</RetryAfterSeconds></Error>`, nil, Verdict{Kind: Throttled, Wait: 5 * sec}},
	{"a wait in a 503's body proves nothing", 503, `{"error":{"retryAfter":5}}`, nil, Verdict{Kind: Failed, Wait: 5 * sec}},
	{"a header outranks the body", 429, `{"retry_after":1500}`, []string{"Retry-After", "2"}, Verdict{Kind: Throttled, Wait: 2 * sec}},
	{"a wait in a message", 429, `{"error":{"message":"Limit on requests per day (RPD). Please try again in 1m26.4s. Upgrade."}}`, nil, Verdict{Kind: Throttled, Wait: 86400 * time.Millisecond}},
	{"a wait in plain text", 429, `Please retry after 20 seconds.`, nil, Verdict{Kind: Throttled, Wait: 20 * sec}},
	{"no wait in a message", 429, `Try again in a moment.`, nil, Verdict{Kind: Throttled}},
	{"a key that only begins like a wait", 429, `{"waiting":900}`, nil, Verdict{Kind: Throttled}},

	{"Google's ErrorInfo", 429, `{"error":{"details":[{"metadata":{"quota_limit":"ReadRequestsPerDay"}}]}}`, nil, Verdict{Kind: Spent}},
	{"Google's ErrorInfo, a minute", 429, `{"error":{"details":[{"metadata":{"quota_limit":"ReadRequestsPerMinute"}}]}}`, nil, Verdict{Kind: Throttled}},
	{"HubSpot", 429, `{"errorType":"RATE_LIMIT","policyName":"DAILY"}`, nil, Verdict{Kind: Spent}},
	{"a day in a message", 429, `{"message":"You have reached your daily limit."}`, nil, Verdict{Kind: Spent}},
	{"a message that lists every limit", 429, `{"message":"Limits are 5 calls per minute and 500 per day."}`, nil, Verdict{Kind: Throttled}},
	{"a body that lists every limit", 429, `{"limits":[{"type":"minute"},{"type":"daily"}],"path":"daily"}`, nil, Verdict{Kind: Throttled}},

	{"Elasticsearch, partly done", 429, `{"took":9,"total":9000,"updated":3000,"failures":[{"status":429}]}`, nil, Verdict{Kind: Throttled, Effect: MayHaveRun}},
	{"Elasticsearch, a long list of failures", 429, `{"deleted":1,"failures":[` + strings.Repeat(`{"status":429},`, 9000) + `{}]}`, nil, Verdict{Kind: Throttled, Effect: MayHaveRun}},
	{"Elasticsearch, a version conflict", 409, `{"created":2}`, nil, Verdict{Kind: Conflict, Effect: MayHaveRun}},
	{"Elasticsearch, nothing done", 429, `{"updated":0,"created":1760486400}`, nil, Verdict{Kind: Throttled}},

	{"a cached 429", 429, "", []string{"Retry-After", "60", "X-From-Cache", "1"}, Verdict{Kind: Declined, Wait: time.Minute}},
	{"an aged 429", 429, `{"global":true}`, []string{"Retry-After", "60", "Age", "45"}, Verdict{Kind: Declined, Wait: 15 * sec}},
	{"an aged 503", 503, "", []string{"Retry-After", "60", "Age", "90"}, Verdict{Kind: Declined, Effect: NotRun}},
	{"an age of zero", 429, "", []string{"Age", "0"}, Verdict{Kind: Throttled}},

	{"GraphQL, the last call of a quota", 200, `{"data":{"a":1}}`, []string{"X-Ratelimit-Remaining", "0"}, Verdict{}},
	{"GraphQL, a partial result", 200, `{"errors":[{"type":"RATE_LIMITED"}],"data":{"a":1}}`, nil, Verdict{}},
	{"GraphQL, a bad query", 200, `{"errors":[{"message":"no such field"}]}`, nil, Verdict{}},
	{"GraphQL, a field's error", 200, `{"data":null,"errors":[{"message":"gone","path":["a"]}]}`, []string{"X-Ratelimit-Remaining", "0"}, Verdict{}},
	{"GraphQL, told by headers and a message", 200, `{"errors":[{"message":"API rate limit exceeded"}]}`, []string{"Retry-After", "4"}, Verdict{Kind: Throttled, Wait: 4 * sec, Effect: NotRun}},
	{"GraphQL, told by headers alone", 200, `{"errors":[{"message":"oops"}]}`, []string{"Retry-After", "4"}, Verdict{Kind: Throttled, Wait: 4 * sec, Effect: MayHaveRun}},
	{"GraphQL, a 429 from a resolver", 429, `{"data":{"a":1},"errors":[{"path":["b"]}]}`, nil, Verdict{Kind: Throttled, Effect: MayHaveRun}},
	{"a validator's path", 400, `{"errors":[{"path":"email","msg":"Invalid value"}]}`, nil, Verdict{}},
	{"GraphQL, compressed", 200, gzipped(`{"errors":[{"type":"RATE_LIMIT"}]}`), []string{"Content-Encoding", "gzip"}, Verdict{Kind: Throttled, Effect: NotRun}},
}

func TestAnyService(t *testing.T) {
	for _, c := range anyService {
		c.check(t)
	}
}

func TestWhereA200IsLookedInto(t *testing.T) {
	const throttled = `{"errors":[{"type":"RATE_LIMITED"}]}`
	for _, c := range []struct {
		method, path, body string
		header             []string
		want               Verdict
	}{
		{"GET", "/api/graphql", throttled, nil, Verdict{Kind: Throttled, Effect: NotRun}},
		{"POST", "/admin/api/2026-10/graphql.json", throttled, nil, Verdict{Kind: Throttled, Effect: NotRun}},
		{"POST", "/query", throttled, []string{"X-Ratelimit-Remaining", "0"}, Verdict{Kind: Throttled, Effect: NotRun}},
		{"POST", "/echo", throttled, nil, Verdict{}},
		{"POST", openRouterChat, "\n \n" + `{"error":{"code":502}}`, nil, Verdict{Kind: Failed}},
		{"POST", openRouterChat, `{"error":{"code":429},"user_id":"u"}`, nil, Verdict{Kind: Throttled, Effect: NotRun}},
		{"POST", openRouterChat, `{"error":{"code":400}}`, nil, Verdict{}},
		{"POST", openRouterChat, `{"id":"gen-1","error":{"code":502}}`, nil, Verdict{}},
	} {
		resp, _ := kit.Answer(http.StatusOK, c.body, c.header...)(kit.Request(t.Context(), c.method, "http://api.test"+c.path, nil))
		if got := Read(resp); got != c.want {
			t.Errorf("%s %s %s: got %+v, want %+v", c.method, c.path, c.body, got, c.want)
		}
	}
}
