package idem_test

import (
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

func TestEvictionSparesRunningAndDoubtfulCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(64 << 10)})
		rt, answer := layer.Wrap(answersOf(4000)), strings.Repeat("x", 4000)
		running := begin(layer.Wrap(&upstream{latency: time.Minute}), order(t.Context(), "running"))
		do(layer.Wrap(firstGets(nil, errLost)), order(t.Context(), "doubtful"))
		synctest.Wait()
		for i := range 1000 {
			do(rt, order(t.Context(), strconv.Itoa(i))).want(t, answer)
		}
		do(rt, order(transport.WithMaxWait(t.Context(), 0), "running")).wantErr(t, idem.ErrInProgress, true)
		do(rt, order(t.Context(), "doubtful")).wantErr(t, idem.ErrOutcomeUnknown, true)
		do(rt, order(t.Context(), "950")).wantErr(t, idem.ErrOutcomeUnknown, true) // only its marker is left
		if !idem.Replayed(do(rt, order(t.Context(), "997")).want(t, answer).resp) {
			t.Error("a recent answer was not kept")
		}
		running().want(t, "answer 1")
	})
}

func TestStoreFullOfDoubtsRefusesUntilTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(4 << 10)})
		lossy := layer.Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return nil, errLost }))
		for i := range 20 {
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

func TestAnswerLargerThanTheStoreEvictsNothing(t *testing.T) {
	layer := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(4 << 10)})
	small, large := layer.Wrap(new(upstream)), layer.Wrap(answersOf(5000))
	do(small, order(t.Context(), "small"))
	do(large, order(t.Context(), "large")).want(t, strings.Repeat("x", 5000))
	do(large, order(t.Context(), "large")).wantErr(t, idem.ErrOutcomeUnknown, true)
	do(small, order(t.Context(), "small")).want(t, "answer 1")
}

func TestMemoryStoreKeepsToItsBytes(t *testing.T) {
	const limit = 2 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	rt := idem.NewDedupe(idem.DedupeConfig{Store: idem.NewMemoryStore(limit)}).Wrap(answersOf(1000))
	for i := range 12_000 {
		if r := do(rt, order(t.Context(), strconv.Itoa(i))); r.err != nil {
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
