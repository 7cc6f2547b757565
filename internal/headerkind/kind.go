// Package headerkind judges by its name whether a request header may say who is calling. No list of
// names can be complete, so it reads the words in the name.
package headerkind

import "strings"

// Kind is what a header's name suggests about its value.
type Kind int

// The kinds of header.
const (
	// Other may say who is calling, or may not: X-Tenant, X-Cache-Key, or a name with no known word.
	Other Kind = iota
	// Incidental describes one request or the software that sent it: Traceparent, X-Request-Id, Date.
	Incidental
	// Secret is a credential that stays the same from call to call: Ocp-Apim-Subscription-Key.
	Secret
	// Signature proves who is calling, and differs from call to call.
	Signature
)

// Of classifies a name, in any case. As in an English compound, the last known word decides, so
// X-Auth-Timestamp is Incidental and X-Forwarded-User is not. It does not allocate.
func Of(name string) Kind {
	switch name { // the most common names skip the scan
	case "Authorization", "X-Api-Key":
		return Secret
	case "Content-Type", "Accept", "Accept-Encoding", "User-Agent", "X-Goog-Api-Client":
		return Incidental
	}
	if strings.HasPrefix(name, "X-Stainless-") { // OpenAI's and Anthropic's SDKs send about ten
		return Incidental
	}
	var (
		kind     Kind
		previous class
		buffer   [32]byte
	)
	word := buffer[:0]
	for i := range len(name) + 1 {
		if i < len(name) && name[i] != '-' && name[i] != '_' {
			if len(word) < len(buffer) {
				word = append(word, name[i]|0x20) // lower case, for letters and digits
			}
			continue
		}
		current := classOf(string(word))
		kind, previous, word = after(kind, previous, current), current, word[:0]
	}
	return kind
}

// after is the kind of a name once one more word has been read.
func after(kind Kind, previous, current class) Kind {
	switch {
	case current == secretWord && previous == idempotencyWord:
		return Incidental
	case current == secretWord && (previous == incidentalWord || previous == qualifierWord):
		return Other
	case current == secretWord:
		return Secret
	case current == signatureWord:
		return Signature
	case current == incidentalWord, current == idempotencyWord, current == agentWord && previous == accountWord:
		return Incidental
	case current == accountWord && kind != Secret:
		return Other
	}
	return kind
}

// class is the part that a word plays in a name.
type class int

const (
	unknownWord class = iota
	secretWord
	signatureWord
	accountWord
	incidentalWord
	idempotencyWord
	agentWord     // as in User-Agent
	qualifierWord // makes the key or token after it something other than a lasting credential
)

func classOf(word string) class {
	switch word {
	case "auth", "authorization", "authentication", "bearer", "credential", "credentials", "jwt", "pass", "passphrase", "passwd", "password":
		return secretWord
	case "signature", "sign", "sig", "hmac", "dpop":
		return signatureWord
	case "account", "app", "cert", "client", "customer", "email", "host", "merchant", "org", "organization", "owner", "partner", "project",
		"session", "subscription", "tenant", "user", "workspace":
		return accountWord
	case "idempotency", "idempotence", "idempotent":
		return idempotencyWord
	case "agent":
		return agentWord
	case "cache", "captcha", "consistency", "continuation", "csrf", "dedup", "deduplication", "lock", "next", "object", "ordering", "page",
		"partition", "recaptcha", "routing", "security", "shard", "sync", "websocket", "xsrf":
		return qualifierWord
	case "b3", "baggage", "correlation", "correlationid", "datadog", "newrelic", "ot", "sampled", "sentry", "span", "spanid", "sw8",
		"telemetry", "trace", "traceid", "traceparent", "tracestate", // tracing
		"attempt", "call", "delivery", "event", "interaction", "invocation", "job", "message", "nonce", "req", "request", "requestid", "retry",
		"seq", "sequence", "task", "transaction", // one call
		"at", "date", "deadline", "expires", "time", "timeout", "timestamp", "ts", // time
		"beta", "envoy", "forwarded", "hostname", "instance", "ip", "pod", "replica", "sdk", "stainless", "version", "via", "worker", // the sender
		"accept", "checksum", "connection", "content", "control", "digest", "expect", "if", "pragma", "prefer", "priority", "range", "referer", "te": // HTTP
		return incidentalWord
	}
	if strings.HasSuffix(word, "key") || strings.HasSuffix(word, "token") || strings.HasSuffix(word, "secret") {
		return secretWord
	}
	return unknownWord
}
