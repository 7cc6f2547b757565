package steadytest

import "net/http"

// vendor is one company's way of reporting errors.
type vendor interface {
	failure(Fault) (status int, body object)
}

type (
	openAI    struct{}
	anthropic struct{}
	gemini    struct{}
	stripe    struct{}
)

var messages = map[Fault]string{
	Throttle:    "Rate limit reached.",
	SpentCredit: "The account has no credit left.",
	BadRequest:  "The request is not valid.",
	ServerError: "The server had an error.",
	Unavailable: "The service is unavailable.",
	Overloaded:  "Overloaded",
}

func statusOf(fault Fault) int {
	switch fault {
	case Throttle, SpentCredit:
		return http.StatusTooManyRequests
	case BadRequest:
		return http.StatusBadRequest
	case Unavailable, Overloaded:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func (openAI) failure(fault Fault) (int, object) {
	e := object{"message": messages[fault], "type": "server_error", "param": nil, "code": nil}
	switch fault {
	case Throttle:
		e["type"], e["code"] = "requests", "rate_limit_exceeded"
	case SpentCredit:
		e["type"], e["code"] = "insufficient_quota", "credit_balance_exhausted"
	case BadRequest:
		e["type"] = "invalid_request_error"
	case Overloaded:
		e["type"], e["code"] = "service_unavailable_error", "server_is_overloaded"
	}
	return statusOf(fault), object{"error": e}
}

func (anthropic) failure(fault Fault) (int, object) {
	status, e := statusOf(fault), object{"message": messages[fault], "type": "api_error"}
	switch fault {
	case Throttle:
		e["type"] = "rate_limit_error"
	case SpentCredit:
		e["type"], e["details"] = "rate_limit_error", object{"error_code": "enforced_spend_limit_reached"}
	case BadRequest:
		e["type"] = "invalid_request_error"
	case Overloaded:
		status, e["type"] = 529, "overloaded_error"
	}
	return status, object{"type": "error", "error": e}
}

func (gemini) failure(fault Fault) (int, object) {
	e := object{"code": statusOf(fault), "message": messages[fault], "status": "INTERNAL"}
	switch fault {
	case Throttle:
		e["status"] = "RESOURCE_EXHAUSTED"
	case SpentCredit:
		e["status"], e["details"] = "RESOURCE_EXHAUSTED", []object{{
			"@type":      "type.googleapis.com/google.rpc.QuotaFailure",
			"violations": []object{{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}},
		}}
	case BadRequest:
		e["status"] = "INVALID_ARGUMENT"
	case Unavailable, Overloaded:
		e["status"] = "UNAVAILABLE"
	}
	return statusOf(fault), object{"error": e}
}

func (stripe) failure(fault Fault) (int, object) {
	kind, code := "api_error", ""
	switch fault {
	case Throttle, SpentCredit: // Stripe has no credit to spend
		kind, code = "invalid_request_error", "rate_limit"
	case BadRequest:
		kind, code = "invalid_request_error", "parameter_missing"
	}
	return statusOf(fault), stripeError(kind, code, messages[fault])
}

func stripeError(kind, code, message string) object {
	e := object{"type": kind, "message": message}
	if code != "" {
		e["code"] = code
	}
	return object{"error": e}
}
