package idem_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

// forgetful is a store that can lose all its data.
type forgetful struct{ current atomic.Value }

func newForgetful() *forgetful {
	f := new(forgetful)
	f.forget()
	return f
}

func (f *forgetful) forget() { f.current.Store(idem.NewMemoryStore(0)) }

func (f *forgetful) Load(ctx context.Context, key string) ([]byte, time.Duration, error) {
	return f.current.Load().(idem.Store).Load(ctx, key)
}

func (f *forgetful) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	return f.current.Load().(idem.Store).Swap(ctx, key, old, next, ttl)
}

func TestAWaiterDoesNotTakeALostRecordForAFreeKey(t *testing.T) {
	for name, c := range map[string]struct {
		status     int
		holderDies bool
		answer     string // or else ErrOutcomeUnknown
	}{
		"the holder answers":     {status: 200, answer: "first"},
		"the holder is declined": {status: 402, answer: "answer 2"},
		"the holder gets a 500":  {status: 500},
		"the holder dies":        {status: 200, holderDies: true},
	} {
		for _, outage := range []idem.Outage{idem.RefuseAll, idem.LocalOnly} {
			inBubble(t, name, func(t *testing.T) {
				store, cfg := newForgetful(), idem.DedupeConfig{Outage: outage}
				up := firstGets(respond(c.status, strings.NewReader("first")), nil)
				up.latency = 6 * time.Second
				a, b := newReplica(store, cfg, up), newReplica(store, cfg, up)
				first := begin(a, order(t.Context(), "1"))
				synctest.Wait()
				poller := begin(b, order(transport.WithMaxWait(t.Context(), 1500*time.Millisecond), "1")) // leaves after the loss
				synctest.Wait()
				waiters := []func() result{begin(b, order(t.Context(), "1")), begin(b, order(t.Context(), "1"))}
				time.Sleep(time.Second)
				a.down.Store(c.holderDies)
				store.forget()
				for _, rt := range []replica{a, b} {
					do(rt, order(transport.WithMaxWait(t.Context(), transport.NoWait), "1")).wantErr(t, idem.ErrInProgress, true)
				}
				poller().wantErr(t, idem.ErrInProgress, true)
				for _, waiter := range waiters {
					if c.answer == "" {
						waiter().wantErr(t, idem.ErrOutcomeUnknown, true)
					} else {
						waiter().want(t, c.answer)
					}
				}
				first()
			})
		}
	}
}

func TestAWaiterIsNotSentBecauseAnAnswerExpiredBetweenTwoPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: 2 * time.Second}
		a, b := twoReplicas(idem.DedupeConfig{TTL: time.Millisecond}, up)
		begin(a, order(t.Context(), "1"))
		synctest.Wait()
		do(b, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
		up.wantSent(t, 1)
	})
}

func TestALaterHoldersReleaseSaysNothingOfALostOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, cfg := newForgetful(), idem.DedupeConfig{}
		lost, declined, unused := &upstream{latency: time.Minute}, firstGets(respond(402, strings.NewReader("no")), nil), new(upstream)
		declined.latency = time.Second
		a := newReplica(store, cfg, lost)
		first := begin(a, order(t.Context(), "1"))
		synctest.Wait()
		waiter := begin(newReplica(store, cfg, unused), order(t.Context(), "1"))
		synctest.Wait()
		a.down.Store(true)
		store.forget()
		do(newReplica(store, cfg, declined), order(t.Context(), "1")).want(t, "no")
		waiter().wantErr(t, idem.ErrOutcomeUnknown, true)
		first()
	})
}

func TestAnUnknownOutcomeThatAWaiterKnowsOfOutlivesItsRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newForgetful()
		up := firstGets(nil, errLost)
		up.latency = time.Second
		up.first = append(up.first, func() (*http.Response, error) { return respond(402, strings.NewReader("no")), nil })
		a := newReplica(forgetsUnknowns{store}, idem.DedupeConfig{RepeatWrites: true}, up)
		begin(a, order(t.Context(), "1"))
		synctest.Wait()
		if r := do(a, order(t.Context(), "1")).want(t, "no"); !r.outcome.MayHaveRun {
			t.Error("the repeat's caller was told that nothing had run")
		}
	})
}

// forgetsUnknowns loses its data as soon as it is given a record of unknown outcome.
type forgetsUnknowns struct{ *forgetful }

func (f forgetsUnknowns) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	if len(next) > 1 && next[1] == 'U' {
		defer f.forget()
	}
	return f.forgetful.Swap(ctx, key, old, next, ttl)
}
