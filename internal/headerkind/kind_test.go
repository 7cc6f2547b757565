package headerkind

import (
	"strings"
	"testing"
)

func TestOf(t *testing.T) {
	for want, names := range map[Kind]string{
		Secret: `Authorization Ocp-Apim-Subscription-Key ocp-apim-subscription-key DD-API-KEY X-Rapidapi-Key Apikey X-Vault-Token
			X-Postmark-Server-Token CF-Access-Client-Secret X-Algolia-API-Key Xi-Api-Key X-Auth-Email CB-ACCESS-PASSPHRASE api_token
			X-Datadog-Api-Key X-Session-Token Helicone-Auth`,
		Incidental: `Traceparent Tracestate Baggage X-B3-TraceId X-B3-ParentSpanId X-Amzn-Trace-Id X-Cloud-Trace-Context Sentry-Trace
			Uber-Trace-Id X-Datadog-Parent-Id X-Request-Id X-Ms-Client-Request-Id X-Correlation-ID PayPal-Request-Id Date X-Amz-Date
			X-Auth-Timestamp X-Sent-At Idempotency-Key X-Idempotency-Token X-Payout-Idempotency X-Stainless-Retry-Count Amz-Sdk-Invocation-Id
			X-Stripe-Client-User-Agent X-Stripe-Client-Telemetry user-agent Content-Length Accept-Language Cache-Control X-Forwarded-For
			Stripe-Version X-Amz-Content-Sha256`,
		Signature: `X-Signature CB-ACCESS-SIGN X-Hub-Signature-256 X-Auth-Signature DPoP`,
		Other: `X-Acme X-Tenant-Id X-Forwarded-User X-Agent-Id X-Cache-Key X-Request-Token X-CSRF-Token Sec-WebSocket-Key
			X-Forwarded-Client-Cert X-Forwarded-Host X-Sdk-App-Id X-Request-Client-Id X-Job-Owner
			X-Amz-Security-Token X-Max-Tokens - ` + strings.Repeat("x", 1000),
	} {
		for name := range strings.FieldsSeq(names) {
			if got := Of(name); got != want {
				t.Errorf("%s is of kind %d, want %d", name, got, want)
			}
		}
	}
	if n := testing.AllocsPerRun(10, func() { Of("Ocp-Apim-Subscription-Key") }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
