package llmwire

import (
	"cmp"
	"net/http"

	"github.com/tidwall/gjson"
)

// event is what one event of a stream says of errors. The strings are JSON.
type event struct {
	ping          bool
	error         string
	flatError     bool // the Responses API puts code and message beside "type":"error"
	code, message string
}

// errorObject returns the event's error, or "" if it is not one.
func (e *event) errorObject() string {
	if e.error != "" || !e.flatError {
		return e.error
	}
	return `{"code":` + cmp.Or(e.code, "null") + `,"message":` + cmp.Or(e.message, `""`) + `}`
}

// Failure is an error event as the answer that it would have been, had it come before the headers.
type Failure struct {
	Status int // 0 if there is no failure, or it is the caller's own
	Body   string
}

const statusOverloaded = 529

func failureOf(object string) Failure {
	detail := gjson.Parse(object)
	status := 0
	if code := detail.Get("code").Num; code == http.StatusTooManyRequests || 500 <= code && code < 600 {
		status = int(code)
	}
	status = cmp.Or(status, statusOf(detail.Get("code").Str), statusOf(detail.Get("type").Str), statusOf(detail.Get("status").Str))
	if status == 0 {
		return Failure{}
	}
	return Failure{Status: status, Body: `{"type":"error","error":` + object + `}`}
}

func statusOf(code string) int {
	switch code {
	case "overloaded_error":
		return statusOverloaded
	case "server_is_overloaded", "service_unavailable_error", "UNAVAILABLE":
		return http.StatusServiceUnavailable
	case "rate_limit_error", "rate_limit_exceeded", "slow_down", "too_many_requests", "insufficient_quota", "RESOURCE_EXHAUSTED":
		return http.StatusTooManyRequests
	case "api_error", "server_error", "INTERNAL":
		return http.StatusInternalServerError
	case "timeout_error", "DEADLINE_EXCEEDED":
		return http.StatusGatewayTimeout
	}
	return 0
}
