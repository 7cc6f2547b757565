package idem_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

func TestSilentHolderLeavesAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: time.Minute}
		a, b := twoReplicas(idem.DedupeConfig{}, up)
		first := begin(a, order(t.Context(), "1"))
		synctest.Wait()
		a.down.Store(true)
		if took := do(b, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true).took; took.Truncate(time.Second) != 10*time.Second {
			t.Errorf("the lease lapsed after %v", took)
		}
		a.down.Store(false) // it was alive after all, and has no successor
		first().want(t, "answer 1")
		do(b, order(t.Context(), "1")).want(t, "answer 1")
	})
}

func TestOldHolderCannotTouchItsSuccessor(t *testing.T) {
	for _, status := range []int{200, 429, 500} {
		for _, successorTakes := range []time.Duration{time.Second, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				store, cfg := idem.NewMemoryStore(0), idem.DedupeConfig{RepeatWrites: true}
				old, next, unused := firstGets(respond(status, strings.NewReader("old")), nil), &upstream{latency: successorTakes}, new(upstream)
				old.latency = 30 * time.Second
				a := newReplica(store, cfg, old)
				first := begin(a, order(t.Context(), "1"))
				synctest.Wait()
				a.down.Store(true)
				second := begin(newReplica(store, cfg, next), order(t.Context(), "1"))
				time.Sleep(20 * time.Second)
				a.down.Store(false)
				first().want(t, "old")
				do(newReplica(store, cfg, unused), order(t.Context(), "1")).want(t, "answer 1")
				second().want(t, "answer 1")
				unused.wantSent(t, 0)
			})
		}
	}
}

func TestHolderRestoresALostRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: time.Minute}
		a, b := twoReplicas(idem.DedupeConfig{}, up)
		begin(a, order(t.Context(), "1"))
		synctest.Wait()
		key := a.lastKey.Load().(string)
		held, _, _ := a.Load(t.Context(), key)
		if deleted, _ := a.Swap(t.Context(), key, held, nil, 0); !deleted {
			t.Fatal("the record was not deleted")
		}
		time.Sleep(3 * time.Second)
		do(b, order(t.Context(), "1")).want(t, "answer 1")
	})
}

func TestStoreDownRefusesAndRecovers(t *testing.T) {
	up := new(upstream)
	a, _ := twoReplicas(idem.DedupeConfig{}, up)
	ctx, events := watch(t.Context())
	a.down.Store(true)
	for range 2 {
		var refusal *transport.Refusal
		err := do(a, order(ctx, "1")).wantErr(t, idem.ErrStoreDown, false).err
		if !errors.As(err, &refusal) || refusal.RetryAfter == 0 || !errors.Is(err, errDown) {
			t.Errorf("error = %v, want a refusal with its cause and a wait", err)
		}
	}
	a.down.Store(false)
	do(a, order(ctx, "1")).want(t, "answer 1")
	if want := "store_down:refuse refusal refusal store_up"; events() != want {
		t.Errorf("events = %q, want %q", events(), want)
	}
}

func TestLocalOnlyStillSuppressesWithinAProcess(t *testing.T) {
	a, b := twoReplicas(idem.DedupeConfig{Outage: idem.LocalOnly}, new(upstream))
	ctx, events := watch(t.Context())
	a.down.Store(true)
	do(a, order(ctx, "1")).want(t, "answer 1")
	do(a, order(ctx, "1")).want(t, "answer 1")
	a.down.Store(false)
	do(a, order(ctx, "1")).want(t, "answer 1")
	do(a, order(ctx, "2")).want(t, "answer 2")
	do(b, order(t.Context(), "2")).want(t, "answer 2")
	if want := "store_down:local_only replay replay store_up"; events() != want {
		t.Errorf("events = %q, want %q", events(), want)
	}
}

func TestLocalOnlyRemembersWhatItSentBeforeTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := firstGets(nil, errLost)
		up.latency = time.Second
		a, _ := twoReplicas(idem.DedupeConfig{Outage: idem.LocalOnly}, up)
		do(a, order(t.Context(), "lost")).wantErr(t, errLost, true)
		do(a, order(t.Context(), "answered")).want(t, "answer 2")
		running := begin(a, order(t.Context(), "running"))
		synctest.Wait()

		a.down.Store(true)
		do(a, order(transport.WithMaxWait(t.Context(), transport.NoWait), "running")).wantErr(t, idem.ErrInProgress, true)
		running().want(t, "answer 3")
		do(a, order(t.Context(), "running")).want(t, "answer 3")
		do(a, order(t.Context(), "answered")).want(t, "answer 2")
		do(a, order(t.Context(), "lost")).wantErr(t, idem.ErrOutcomeUnknown, true)
		for range 2 {
			do(a, order(transport.WithRepeatable(t.Context(), transport.RepeatAtOrigin), "lost")).want(t, "answer 4")
		}
	})
}

func TestLocalOnlyPrefersTheStoreToItsOwnCopy(t *testing.T) {
	a, b := twoReplicas(idem.DedupeConfig{Outage: idem.LocalOnly, RepeatWrites: true}, firstGets(nil, errLost))
	do(a, order(t.Context(), "1")).wantErr(t, errLost, true)
	do(b, order(t.Context(), "1")).want(t, "answer 2")
	do(a, order(t.Context(), "1")).want(t, "answer 2")
}

func TestKnownDuplicatesWaitOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := twoReplicas(idem.DedupeConfig{Outage: idem.LocalOnly}, &upstream{latency: 5 * time.Second})
		begin(a, order(t.Context(), "1"))
		synctest.Wait()
		begin(b, order(transport.WithMaxWait(t.Context(), time.Second), "1")) // polls, then leaves
		synctest.Wait()
		second := begin(b, order(t.Context(), "1"))
		b.down.Store(true)
		time.Sleep(time.Minute)
		b.down.Store(false)
		second().want(t, "answer 1")
	})
}

func TestLostRepliesOfTheStoreAreHarmless(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := twoReplicas(idem.DedupeConfig{}, &upstream{latency: time.Second})
		a.loseReply.Store(2) // of the claim
		first := begin(a, order(t.Context(), "1"))
		time.Sleep(time.Second)
		a.loseReply.Store(2) // of the answer
		first().want(t, "answer 1")
		do(b, order(t.Context(), "1")).want(t, "answer 1")

		a.loseReply.Store(1000) // a claim that is given up is withdrawn
		do(a, order(t.Context(), "2")).wantErr(t, idem.ErrStoreDown, false)
		do(b, order(t.Context(), "2")).want(t, "answer 2")
	})
}

// stalls applies a write and then goes down, as a store does that freezes with the write in its socket.
type stalls struct {
	*link
	armed bool
}

func (s *stalls) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	swapped, err := s.link.Swap(ctx, key, old, next, ttl)
	if s.armed {
		s.armed = false
		s.down.Store(true)
		return false, errDown
	}
	return swapped, err
}

func TestProcessFreesItsOwnLeaseThatDidNothing(t *testing.T) {
	inBubble(t, "never sent", func(t *testing.T) {
		store := &stalls{link: &link{Store: idem.NewMemoryStore(0)}, armed: true}
		rt := idem.NewDedupe(idem.DedupeConfig{Store: store}).Wrap(new(upstream))
		do(rt, order(t.Context(), "1")).wantErr(t, idem.ErrStoreDown, false)
		store.down.Store(false)
		do(rt, order(t.Context(), "1")).want(t, "answer 1")
		do(rt, order(t.Context(), "1")).want(t, "answer 1")
	})
	inBubble(t, "turned away", func(t *testing.T) {
		up := firstGets(respond(http.StatusTooManyRequests, strings.NewReader("later")), nil)
		up.latency = time.Second
		a, _ := twoReplicas(idem.DedupeConfig{}, up)
		first := begin(a, order(t.Context(), "1"))
		synctest.Wait()
		a.down.Store(true)
		first().want(t, "later")
		a.down.Store(false)
		do(a, order(t.Context(), "1")).want(t, "answer 2")
	})
}

func TestCallerGetsItsAnswerThoughItCannotBeStored(t *testing.T) {
	for deadline, want := range map[time.Duration]time.Duration{time.Hour: 2 * time.Second, 1200 * time.Millisecond: 1200 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			a, b := twoReplicas(idem.DedupeConfig{}, &upstream{latency: time.Second})
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			first := begin(a, order(ctx, "1"))
			synctest.Wait()
			a.down.Store(true)
			local := begin(a, order(t.Context(), "1"))
			if took := first().want(t, "answer 1").took; took != want {
				t.Errorf("with a deadline of %v the call took %v, want %v", deadline, took, want)
			}
			local().want(t, "answer 1")
			a.down.Store(false)
			do(a, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
			do(b, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
		})
	}
}

// slowStore takes its time over each write.
type slowStore struct {
	idem.Store
	takes time.Duration
}

func (s slowStore) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	select {
	case <-time.After(s.takes):
		return s.Store.Swap(ctx, key, old, next, ttl)
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func TestAWriteToTheStoreGoesOnWithoutACallerWhoseTimeIsUp(t *testing.T) {
	const write = 40 * time.Millisecond
	for name, deadline := range map[string]time.Duration{"the claim": write / 2, "the answer": write + write/2} {
		inBubble(t, name, func(t *testing.T) {
			up, store := new(upstream), slowStore{idem.NewMemoryStore(0), write}
			replica := func() http.RoundTripper { return idem.NewDedupe(idem.DedupeConfig{Store: store}).Wrap(up) }
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			first := do(replica(), order(ctx, "1"))
			if first.took != deadline || first.outcome.MayHaveRun != (deadline > write) {
				t.Errorf("with a deadline of %v the call took %v, with %+v", deadline, first.took, first.outcome)
			}
			time.Sleep(time.Second)
			do(replica(), order(t.Context(), "1")).want(t, "answer 1")
			up.wantSent(t, 1)
		})
	}
}

// A program that is shutting down may exit as soon as its cancelled calls have returned.
func TestACancelledCallerStaysToFreeItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const write = 40 * time.Millisecond
		rt := idem.NewDedupe(idem.DedupeConfig{Store: slowStore{idem.NewMemoryStore(0), write}}).Wrap(new(upstream))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		time.AfterFunc(write/2, cancel)
		if took := do(rt, order(ctx, "1")).wantErr(t, context.Canceled, false).took; took != 2*write {
			t.Errorf("the call took %v, want the time of its claim and its release", took)
		}
	})
}

func TestBadRecordIsNeverSentOver(t *testing.T) {
	up := new(upstream)
	a, _ := twoReplicas(idem.DedupeConfig{Outage: idem.LocalOnly, RepeatWrites: true}, up)
	do(a, order(t.Context(), "1"))
	key := a.lastKey.Load().(string)
	held, _, _ := a.Load(t.Context(), key)
	_, _ = a.Swap(t.Context(), key, held, held[:len(held)-1], time.Hour)
	do(a, order(t.Context(), "1")).wantErr(t, idem.ErrBadRecord, true)
	up.wantSent(t, 1)
}

// Replicas of two releases must agree on a call's key and payload, or each would send it.
func TestStoredKeysNeverChange(t *testing.T) {
	everything := request(idem.WithOperation(t.Context(), "1"), http.MethodPatch,
		"https://u:p@API.example.com:443/a%2Fb?key=1&api_key=2&apikey=3&access_token=4&q=5", `{"b":[1,{"\u0064":null}],"a":"\n"}`)
	everything.Host = "virtual.example.com"
	for _, name := range strings.Fields(`Authorization X-Api-Key Api-Key X-Goog-Api-Key X-Shopify-Access-Token Private-Token
		X-Auth-Token Cookie OpenAI-Organization OpenAI-Project PayPal-Auth-Assertion Stripe-Account Stripe-Context X-Own`) {
		everything.Header.Set(name, "of "+name)
	}
	revisit := order(t.Context(), "1")
	revisit.Response = &http.Response{Request: order(t.Context(), "1")}
	for want, c := range map[string]struct {
		cfg idem.DedupeConfig
		req *http.Request
	}{
		"b6a51fa485486ebf b08ce5acacfa35aa": {idem.DedupeConfig{}, order(transport.WithTenant(t.Context(), "t"), "1", "Authorization", "Bearer k")},
		"36c1844b89e272e0 6771a76f76612350": {idem.DedupeConfig{}, order(t.Context(), "", "Idempotency-Key", "x", "Content-Type", "text/plain")},
		"b9301e4377410f32 4c10ced5ef423999": {idem.DedupeConfig{FromContent: true}, order(t.Context(), "", "Content-Type", "multipart/mixed; boundary=b")},
		"4073cca866e9b0e2 7ac2792c8e14c224": {idem.DedupeConfig{Vary: []string{"x-own"}}, everything},
		"2627dc1d5a8758be f23750da0f741c84": {idem.DedupeConfig{}, revisit},
		"bd0434c1041104ef 92a6d38bb1bc9a63": {idem.DedupeConfig{MaxBody: 1}, order(t.Context(), "1")},
	} {
		a, _ := twoReplicas(c.cfg, new(upstream))
		do(a, c.req)
		key := a.lastKey.Load().(string)
		held, _, _ := a.Load(t.Context(), key)
		if got := fmt.Sprintf("%.16s %x", key, held[18:26]); got != want || len(key) != 64 {
			t.Errorf("key and payload begin %q, want %q", got, want)
		}
	}
}
