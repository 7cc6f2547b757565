package idem_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

// wakeCounter counts how often the layer begins a wait for its call, since each asks for Done.
type wakeCounter struct {
	context.Context
	waits *atomic.Int64
}

func (w wakeCounter) Done() <-chan struct{} {
	w.waits.Add(1)
	return w.Context.Done()
}

func TestWorkIsLinearInTheDuplicatesThatAreSentInTurn(t *testing.T) {
	for name, status := range map[string]int{"declined": http.StatusPaymentRequired, "repeated after an unknown outcome": http.StatusInternalServerError} {
		inBubble(t, name, func(t *testing.T) {
			const duplicates = 500
			var (
				waits   atomic.Int64
				arrived []string
				calls   []func() result
			)
			rt := idem.NewDedupe(idem.DedupeConfig{RepeatWrites: true}).Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				arrived = append(arrived, req.Header.Get("X-Request-Id"))
				time.Sleep(time.Millisecond)
				return respond(status, strings.NewReader("no")), nil
			}))
			for i := range duplicates {
				calls = append(calls, begin(rt, order(wakeCounter{t.Context(), &waits}, "1", "X-Request-Id", strconv.Itoa(i))))
				synctest.Wait()
			}
			for _, call := range calls {
				call().want(t, "no")
			}
			if each := waits.Load() / duplicates; each > 20 {
				t.Errorf("each call waited %d times", each)
			}
			for i, id := range arrived {
				if id != strconv.Itoa(i) {
					t.Fatalf("call %s was sent in place %d", id, i)
				}
			}
		})
	}
}

func BenchmarkDeclinedDuplicates(b *testing.B) {
	for _, duplicates := range []int{300, 3000} {
		b.Run(strconv.Itoa(duplicates), func(b *testing.B) {
			for b.Loop() {
				queued := make(chan struct{})
				layer := idem.NewDedupe(idem.DedupeConfig{})
				rt := layer.Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
					<-queued
					time.Sleep(time.Microsecond)
					return respond(http.StatusPaymentRequired, http.NoBody), nil
				}))
				var calls []func() result
				for range duplicates {
					calls = append(calls, begin(rt, order(b.Context(), "1")))
				}
				for layer.Snapshot()[0].Queued < duplicates-1 {
					time.Sleep(time.Millisecond)
				}
				close(queued)
				for _, call := range calls {
					call()
				}
			}
		})
	}
}
