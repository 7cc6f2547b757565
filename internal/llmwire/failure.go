package llmwire

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/tidwall/gjson"
)

// Failure is an error inside a 200, as the answer that it would have been had it come before the headers.
type Failure struct {
	Status int // 0 if there is no failure, or it is the caller's own
	Body   string
	// Exception is the name by which AWS's SDK knows the error, if it came in AWS's event stream.
	Exception string
}

const statusOverloaded = 529

// failureOf reads an error object. One that gives no code of any kind has the status uncoded.
func failureOf(object string, uncoded int) Failure {
	detail := gjson.Parse(object)
	code, kind, state := detail.Get("code").String(), detail.Get("type").String(), detail.Get("status").String()
	status := cmp.Or(statusOf(code), statusOf(kind), statusOf(state))
	if number, _ := strconv.Atoi(code); 400 <= number && number < 500 {
		status = statusOf(code) // some gateways call every error a server_error
	}
	if code+kind+state == "" && (detail.Type == gjson.String || detail.Get("message").Exists()) {
		status = uncoded
	}
	if status == 0 {
		return Failure{}
	}
	return Failure{Status: status, Body: `{"type":"error","error":` + object + `}`}
}

func statusOf(code string) int {
	switch code {
	case "overloaded_error":
		return statusOverloaded
	case "server_is_overloaded", "service_unavailable_error", "service_unavailable", "no_capacity", "capacity_exceeded", "498",
		"UNAVAILABLE", "serviceUnavailableException":
		return http.StatusServiceUnavailable
	case "rate_limit_error", "rate_limit_exceeded", "slow_down", "too_many_requests", "insufficient_quota", "429",
		"RESOURCE_EXHAUSTED", "throttlingException":
		return http.StatusTooManyRequests
	case "api_error", "server_error", "internal_error", "internal_server_error", "INTERNAL", "internalServerException", "modelStreamErrorException":
		return http.StatusInternalServerError
	case "timeout_error", "vector_store_timeout", "408", "DEADLINE_EXCEEDED", "modelTimeoutException":
		return http.StatusGatewayTimeout // a 408 would say that the model did not run
	case "billing_error", "402":
		return http.StatusPaymentRequired
	}
	if status, err := strconv.Atoi(code); err == nil && 500 <= status && status < 600 {
		return status
	}
	return 0
}
