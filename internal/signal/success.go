package signal

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/respbody"
)

// openRouterChat reports a failure of the model's provider in a 200.
const openRouterChat = "/api/v1/chat/completions"

// mayHideFailure reports whether resp is a 200 of a kind that can be a failure. Every answer passes
// through it, so it looks at the path before it looks up any header.
func mayHideFailure(resp *http.Response) bool {
	req := resp.Request
	if resp.StatusCode != http.StatusOK || req == nil || req.URL == nil {
		return false
	}
	path := strings.TrimSuffix(req.URL.Path, "/")
	switch path[strings.LastIndexByte(path, '/')+1:] {
	case "graphql", "graphql.json", "gql":
		return true
	case "", "query", "api", "v1", "v2": // GraphQL is served here too, and so is much else
		remaining := resp.Header["X-Ratelimit-Remaining"]
		return req.Method == http.MethodPost && (len(remaining) > 0 && remaining[0] == "0" || resp.Header["Retry-After"] != nil)
	}
	return path == openRouterChat
}

// readSuccess judges a 200 by its first bytes. It is a failure only if it is short and has errors and
// no data, so a partial result always reaches its caller.
func readSuccess(resp *http.Response) Verdict {
	contentType, encoding := resp.Header.Get("Content-Type"), resp.Header.Get("Content-Encoding")
	if resp.ContentLength > respbody.GlanceSize || containsAny(contentType, "stream", "multipart/", "ndjson") {
		return Verdict{}
	}
	start, whole := respbody.Glance(resp, func(start []byte) bool { return isResult(inflate(start, encoding, respbody.GlanceSize)) })
	if !whole {
		return Verdict{}
	}
	body := inflate(start, encoding, respbody.GlanceSize)
	if isResult(body) {
		return Verdict{}
	}
	a := answer{status: http.StatusOK, header: resp.Header, fields: parseFields(body)}
	if strings.HasPrefix(resp.Request.URL.Path, openRouterChat) {
		return a.embeddedStatus()
	}
	return a.graphQLErrors()
}

// isResult reports whether the start of a body shows that it is more than a report of errors.
func isResult(start []byte) (result bool) {
	if start = bytes.TrimSpace(start); len(start) == 0 || start[0] != '{' {
		return len(start) > 0
	}
	gjson.ParseBytes(start).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "errors", "error", "extensions", "user_id":
		default:
			result = value.Type != gjson.Null
		}
		return !result
	})
	// ForEach may stop short of a member whose value is still coming.
	return result || bytes.HasPrefix(start, []byte(`{"data":{`))
}

// embeddedStatus judges {"error":{"code":502}} as that status.
func (a *answer) embeddedStatus() Verdict {
	code, _ := quota.Decimal(a.fields.get("error.code"))
	if code != http.StatusTooManyRequests && (code < 500 || code > 599) {
		return Verdict{}
	}
	a.status = int(code)
	v := a.verdict()
	if code == http.StatusTooManyRequests && v.Effect == ByStatus {
		v.Effect = NotRun
	}
	return v
}

func (a *answer) graphQLErrors() Verdict {
	if a.match() != nil {
		return a.verdict()
	}
	wait, _ := headerWait(a.header)
	_, exhausted := quota.Exhausted(a.header)
	hasErrors := a.fields.hasUnder("errors.message") || a.fields.hasUnder("errors.type")
	if !hasErrors || a.fields.executionBegan() || wait == 0 && !exhausted {
		return Verdict{}
	}
	// Only the headers speak of a limit. The errors may be of a call that ran and took the last of the quota.
	a.status = http.StatusTooManyRequests
	v := a.verdict()
	if v.Effect = MayHaveRun; a.fields.mentionsLimit() {
		v.Effect = NotRun
	}
	return v
}

// executionBegan reports whether a GraphQL error has a path. Such an error arose in a field, so an earlier
// mutation of the same request may have run.
func (fs fields) executionBegan() bool { return fs.hasUnder("errors.path") }

func (fs fields) mentionsLimit() bool {
	for text := range fs.messages {
		if containsAny(text, "rate limit", "rate-limit", "throttl", "too many requests", "too quickly") {
			return true
		}
	}
	return false
}
