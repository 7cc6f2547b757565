package limiter

import (
	"hash/maphash"
	"math/bits"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/quota"
)

// history remembers which sorts of call have passed. A quota that is spent and a 429 that never clears look the
// same, except that the first has admitted calls like the one that it refuses. It is a fixed table, in which a
// later sort may replace an earlier one, and it takes no lock.
type history struct {
	recorded atomic.Int32
	// plainFields is the number of header fields in the last answer that stated no quota.
	plainFields atomic.Int64
	// A slot has the hash of a host, method and family of paths, and in its last byte the largest size class.
	slots [1024]atomic.Uint64
}

const (
	// After this many calls only a sample is recorded, which keeps the cost off a busy client.
	recordedInFull, sampleOneIn = 4096, 64
	sizeBits                    = 0xff
)

var historySeed = maphash.MakeSeed()

func (h *history) slot(req *http.Request) (slot *atomic.Uint64, sort, size uint64) {
	sum := (maphash.String(historySeed, req.URL.Host)*31+maphash.String(historySeed, req.Method))*31 + endpoint.Of("", req.URL.Path).Family
	return &h.slots[sum%uint64(len(h.slots))], sum &^ sizeBits, uint64(bits.Len64(uint64(max(0, req.ContentLength))))
}

// statesQuota reports whether an answer may state a quota. Reading every name is the dearest part of a healthy
// call, so a busy client reads only a sample of the answers that have as many fields as the last that stated none.
func (h *history) statesQuota(call *admit.Call) bool {
	const readOneIn = 8
	fields := int64(len(call.Resp.Header))
	alike := fields == h.plainFields.Load()
	if alike && h.recorded.Load() >= recordedInFull && !call.OneIn(readOneIn) {
		return false
	}
	stated := quota.Stated(call.Resp.Header)
	if !stated && !alike {
		h.plainFields.Store(fields)
	}
	return stated
}

func (h *history) add(call *admit.Call) {
	if h.recorded.Load() < recordedInFull {
		h.recorded.Add(1)
	} else if !call.OneIn(sampleOneIn) {
		return
	}
	slot, sort, size := h.slot(call.Req)
	if old := slot.Load(); old&^sizeBits != sort || old&sizeBits < size {
		slot.Store(sort | size)
	}
}

// has allows for a body of about twice the size of any that has passed.
func (h *history) has(req *http.Request) bool {
	slot, sort, size := h.slot(req)
	old := slot.Load()
	return old&^sizeBits == sort && size <= old&sizeBits+1
}
