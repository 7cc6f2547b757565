package idem_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
)

const subscription = "Ocp-Apim-Subscription-Key"

func TestAccountsThatDifferInAnUnlistedHeaderShareNothing(t *testing.T) {
	for _, name := range []string{subscription, "x-vault-token", "X-Tenant", "X-Acme", "X-Signature"} {
		for source, c := range map[string]struct {
			cfg     idem.DedupeConfig
			id, key string
		}{"operation": {id: "1"}, "own key": {key: "k"}, "content": {cfg: idem.DedupeConfig{FromContent: true}}} {
			inBubble(t, name+", "+source, func(t *testing.T) {
				up := &upstream{latency: time.Second}
				a, b := twoReplicas(c.cfg, up)
				as := func(rt replica, secret string) func() result {
					return begin(rt, order(t.Context(), c.id, "Idempotency-Key", c.key, name, secret))
				}
				as(a, "alice's")
				for range 2 { // while it runs, and after
					synctest.Wait()
					others, same := []func() result{as(a, "bob's"), as(b, "bob's")}, []func() result{as(a, "alice's"), as(b, "alice's")}
					for i := range others {
						text := others[i]().wantErr(t, idem.ErrOutcomeUnknown, true).err.Error()
						if !strings.Contains(strings.ToLower(text), strings.ToLower(name)) || strings.Contains(text, "bob") {
							t.Errorf("the error should name the header and not its value: %s", text)
						}
						same[i]().want(t, "answer 1")
					}
				}
				do(b, order(t.Context(), c.id, "Idempotency-Key", c.key)).wantErr(t, idem.ErrOutcomeUnknown, true)
				up.wantSent(t, 1)
			})
		}
	}
}

func TestHeadersThatDifferOnEveryCallDoNotStopAReplay(t *testing.T) {
	a, b := twoReplicas(idem.DedupeConfig{Header: "X-Once", Ignore: []string{"x-mood"}}, new(upstream))
	for i, rt := range []replica{a, b, a} {
		req := order(t.Context(), "1", subscription, "alice's")
		for name := range strings.FieldsSeq(`Traceparent X-Request-Id X-Correlation-Id Date X-Amzn-Trace-Id X-Stainless-Retry-Count
			Idempotency-Key User-Agent X-Timestamp X-Signature X-Once X-Mood`) {
			req.Header.Set(name, fmt.Sprint(i))
		}
		do(rt, req).want(t, "answer 1")
	}
}

func TestASecondAccountIsSentOnTheUsersWord(t *testing.T) {
	for name, cfg := range map[string]idem.DedupeConfig{"Vary": {Vary: []string{subscription}}, "RepeatWrites": {RepeatWrites: true}} {
		t.Run(name, func(t *testing.T) {
			a, b := twoReplicas(cfg, new(upstream))
			do(a, order(t.Context(), "1", subscription, "alice's")).want(t, "answer 1")
			do(b, order(t.Context(), "1", subscription, "bob's")).want(t, "answer 2")
			do(a, order(t.Context(), "1", subscription, "bob's")).want(t, "answer 2")
			if r := do(b, order(t.Context(), "1", subscription, "alice's")); r.err != nil || r.body == "answer 2" {
				t.Errorf("the first account got %q, %v", r.body, r.err)
			}
		})
	}
}
