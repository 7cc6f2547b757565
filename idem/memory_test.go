package idem_test

import (
	"errors"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

func answersOf(size int) http.RoundTripper {
	text := strings.Repeat("x", size)
	return transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		return respond(http.StatusOK, strings.NewReader(text)), nil
	})
}

func TestEvictionSparesRunningCallsAndUnknownOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(64 << 10)})
		rt, answer := layer.Wrap(answersOf(4000)), strings.Repeat("x", 4000)
		running := begin(layer.Wrap(&upstream{latency: time.Minute}), order(t.Context(), "running"))
		do(layer.Wrap(firstGets(nil, errLost)), order(t.Context(), "unknown"))
		synctest.Wait()
		for i := range 1000 {
			do(rt, order(t.Context(), strconv.Itoa(i))).want(t, answer)
		}
		do(rt, order(transport.WithMaxWait(t.Context(), 0), "running")).wantErr(t, idem.ErrInProgress, true)
		do(rt, order(t.Context(), "unknown")).wantErr(t, idem.ErrOutcomeUnknown, true)
		do(rt, order(t.Context(), "950")).wantErr(t, idem.ErrOutcomeUnknown, true) // only its marker is left
		if !idem.Replayed(do(rt, order(t.Context(), "997")).want(t, answer).resp) {
			t.Error("a recent answer was not kept")
		}
		running().want(t, "answer 1")
	})
}

func TestStoreFullOfUnknownOutcomesRefusesUntilTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(4 << 10)})
		lossy := layer.Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, errLost }))
		for i := range 100 {
			do(lossy, order(t.Context(), strconv.Itoa(i)))
		}
		rt := layer.Wrap(new(upstream))
		if took := do(rt, order(t.Context(), "new")).wantErr(t, idem.ErrStoreDown, false).took; took != 0 {
			t.Errorf("the refusal took %v", took)
		}
		do(rt, order(t.Context(), "0")).wantErr(t, idem.ErrOutcomeUnknown, true)
		time.Sleep(time.Hour)
		do(rt, order(t.Context(), "new")).want(t, "answer 1")
	})
}

func TestASpellOfErrorsDoesNotFillTheMemoryStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// 35% of 500 orders a second for an hour, at a hundredth of that rate and of the default size.
		const unknowns = 175 * 3600 / 100
		layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(64 << 20 / 100)})
		failing := layer.Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
			return respond(http.StatusInternalServerError, http.NoBody), nil
		}))
		for i := range unknowns {
			do(failing, order(t.Context(), strconv.Itoa(i))).want(t, "")
		}
		rt := layer.Wrap(new(upstream))
		do(rt, order(t.Context(), "new")).want(t, "answer 1")
		for i := 0; i < unknowns; i += 100 {
			if err := do(rt, order(t.Context(), strconv.Itoa(i))).wantErr(t, idem.ErrOutcomeUnknown, true).err; !strings.Contains(err.Error(), "status 500") {
				t.Fatal(err)
			}
		}
	})
}

func TestAFullMemoryStoreSaysWhenItWillHaveRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(4 << 10)})
		lossy := layer.Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, errLost }))
		var refusal *transport.Refusal
		for i := 0; !errors.As(do(lossy, order(t.Context(), strconv.Itoa(i))).err, &refusal); i++ {
			time.Sleep(10 * time.Second)
		}
		rt := layer.Wrap(new(upstream))
		time.Sleep(refusal.RetryAfter - time.Millisecond)
		do(rt, order(t.Context(), "new")).wantErr(t, idem.ErrStoreDown, false)
		time.Sleep(time.Millisecond)
		do(rt, order(t.Context(), "new")).want(t, "answer 1")
	})
}

func TestAnswerLargerThanTheStoreEvictsNothing(t *testing.T) {
	layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(4 << 10)})
	small, large := layer.Wrap(new(upstream)), layer.Wrap(answersOf(5000))
	do(small, order(t.Context(), "small"))
	do(large, order(t.Context(), "large")).want(t, strings.Repeat("x", 5000))
	do(large, order(t.Context(), "large")).wantErr(t, idem.ErrOutcomeUnknown, true)
	do(small, order(t.Context(), "small")).want(t, "answer 1")
}

func TestMemoryStoreKeepsToItsBytes(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	lossy := transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, errLost })
	t.Run("answers", func(t *testing.T) { keepsToItsBytes(t, answersOf(1000), nil) })
	t.Run("unknowns", func(t *testing.T) { keepsToItsBytes(t, lossy, errLost) })
}

func keepsToItsBytes(t *testing.T, next http.RoundTripper, want error) {
	const limit = 1 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	rt := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(limit)}).Wrap(next)
	for i := range limit / 110 {
		if r := do(rt, order(t.Context(), strconv.Itoa(i))); !errors.Is(r.err, want) {
			t.Fatal(r.err)
		}
	}
	if grown := heap() - before; grown > limit*5/4 {
		t.Errorf("the heap grew by %d bytes, for a limit of %d", grown, limit)
	}
	runtime.KeepAlive(rt)
}

func BenchmarkDedupe(b *testing.B) {
	for name, id := range map[string]func(int) string{"first": strconv.Itoa, "replay": func(int) string { return "1" }} {
		b.Run(name, func(b *testing.B) {
			rt := idem.NewDedupe(idem.DedupeConfig{}).Wrap(answersOf(200))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				do(rt, order(b.Context(), id(i)))
			}
		})
	}
}
