package signal

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/respbody"
)

// maxInflated bounds an error body that the caller asked to have compressed.
const maxInflated = 256 << 10

// bodySignals is what the body of a refusal adds to its headers.
type bodySignals struct {
	spent, oversized  bool
	secondary, global bool
	wait              time.Duration
}

// errorBody has the fields of every provider's error that matter here. The providers disagree on the
// types of some, so those are decoded in a second step.
type errorBody struct {
	Error struct {
		Type     string          `json:"type"`
		Code     string          `json:"code"`
		Message  string          `json:"message"`
		Details  json.RawMessage `json:"details"` // Anthropic: an object. Gemini: a list
		Metadata struct {
			Headers map[string]string `json:"headers"` // OpenRouter
		} `json:"metadata"`
	} `json:"error"`
	DocumentationURL string  `json:"documentation_url"` // GitHub
	RetryAfter       float64 `json:"retry_after"`       // Discord
	Global           bool    `json:"global"`            // Discord
}

type errorDetail struct {
	ErrorCode  string `json:"error_code"`
	RetryDelay string `json:"retryDelay"`
	Violations []struct {
		QuotaID string `json:"quotaId"`
	} `json:"violations"`
}

func readBody(resp *http.Response) bodySignals {
	data, _ := respbody.Peek(resp)
	if resp.Header.Get("Content-Encoding") == "gzip" {
		inflated, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return bodySignals{}
		}
		data, _ = io.ReadAll(io.LimitReader(inflated, maxInflated)) // a cut body fails as JSON
	}
	return parseBody(data, resp.Header)
}

func parseBody(data []byte, h http.Header) (s bodySignals) {
	for _, body := range oneOrMany[errorBody](data) {
		e := body.Error
		s.spent = s.spent || isSpentCode(e.Type) || isSpentCode(e.Code) ||
			strings.Contains(e.Message, "credit balance is too low") ||
			strings.Contains(e.Message, "specified API usage limits") ||
			strings.Contains(e.Message, "specified workspace API usage limits")
		s.oversized = s.oversized || strings.HasPrefix(e.Message, "Request too large for")
		s.secondary = s.secondary || strings.HasSuffix(body.DocumentationURL, "secondary-rate-limits") ||
			strings.HasSuffix(body.DocumentationURL, "#abuse-rate-limits")
		s.global = s.global || body.Global
		s.wait = max(s.wait, quota.Duration(max(0, body.RetryAfter), time.Second), nestedWait(e.Metadata.Headers, h))
		for _, detail := range oneOrMany[errorDetail](e.Details) {
			s.add(detail)
		}
	}
	return s
}

func (s *bodySignals) add(detail errorDetail) {
	s.spent = s.spent || isSpentCode(detail.ErrorCode)
	for _, violation := range detail.Violations {
		s.spent = s.spent || strings.Contains(violation.QuotaID, "PerDay") // its short retryDelay misleads
	}
	if wait, ok := parseWait(strings.TrimSuffix(detail.RetryDelay, "s"), time.Second); ok {
		s.wait = max(s.wait, wait)
	}
}

// nestedWait reads quota headers that were sent inside the body.
func nestedWait(nested map[string]string, outer http.Header) time.Duration {
	if len(nested) == 0 {
		return 0
	}
	h := http.Header{"Date": outer["Date"]}
	for name, value := range nested {
		h.Set(name, value)
	}
	wait, _ := quota.Exhausted(h)
	return wait
}

func isSpentCode(code string) bool {
	switch code {
	case "insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded",
		"project_spend_limit_exceeded", "organization_usage_limit_exceeded", // OpenAI
		"enforced_spend_limit_reached", "billing_error": // Anthropic
		return true
	}
	return false
}

// oneOrMany decodes a JSON object or a list of them. A field of an unexpected type is left zero, and
// text that is not JSON gives nothing but zeros, so the errors carry no more news.
func oneOrMany[T errorBody | errorDetail](data []byte) []T {
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		var many []T
		_ = json.Unmarshal(data, &many)
		return many
	}
	var one T
	_ = json.Unmarshal(data, &one)
	return []T{one}
}
