package idem

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"slices"
	"time"
)

// recordVersion is the first byte of a record. Every later release must read this version, which
// testdata/records-v1.golden pins and docs/dedupe.md describes.
const recordVersion = 1

type state byte

const (
	running  state = 'R' // a holder has the lease
	answered state = 'A' // the record has the whole answer
	unknown  state = 'U' // the call may have run, and there is nothing to replay
)

// record is what is stored for one key. It is not changed once it is shared.
type record struct {
	state   state
	holder  [16]byte // differs for each lease, so that no holder's records equal another's; see account
	payload digest
	// tail is how long a running record outlives its lease. The lease has lapsed once the store has
	// no more than this left, so that no process's own clock matters.
	tail            time.Duration
	status          int // 0 if no response came
	header, trailer http.Header
	body            []byte
}

// recordHead is the part of fixed size, in order. It is stored big-endian.
type recordHead struct {
	Version byte
	State   state
	Holder  [16]byte
	Payload digest
	TailMs  uint64
	Status  uint16
}

func (r *record) encode() []byte {
	head := recordHead{recordVersion, r.state, r.holder, r.payload, uint64(r.tail.Milliseconds()), uint16(r.status)}
	data, _ := binary.Append(nil, binary.BigEndian, head) // fails only for a type of no fixed size
	data = appendHeader(appendHeader(data, r.header), r.trailer)
	data = append(slices.Grow(data, len(r.body)+crc32.Size), r.body...)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// appendHeader ends the names and values with an empty name.
func appendHeader(f fields, h http.Header) fields {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		for _, value := range h[name] {
			if name != "" {
				f = f.add(name, value)
			}
		}
	}
	return f.add("")
}

var errCorrupt = fmt.Errorf("%w: it is corrupt", ErrBadRecord)

// decodeRecord returns a record whose body is part of data.
func decodeRecord(data []byte) (*record, error) {
	end := len(data) - crc32.Size
	if end < 1 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, errCorrupt
	}
	if data[0] != recordVersion {
		return nil, fmt.Errorf("%w: it has version %d, and this release reads version %d", ErrBadRecord, data[0], recordVersion)
	}
	var head recordHead
	n, err := binary.Decode(data[:end], binary.BigEndian, &head)
	if err != nil || !head.valid() {
		return nil, errCorrupt
	}
	rest := recordReader{rest: data[n:end]}
	r := &record{
		state: head.State, holder: head.Holder, payload: head.Payload,
		tail: time.Duration(head.TailMs) * time.Millisecond, status: int(head.Status),
		header: rest.header(), trailer: rest.header(),
	}
	if rest.broken {
		return nil, errCorrupt
	}
	r.body = rest.rest
	return r, nil
}

func (h recordHead) valid() bool {
	known := h.State == running || h.State == unknown || h.State == answered && isAnswer(int(h.Status))
	return known && h.TailMs <= uint64(maxDuration.Milliseconds())
}

// isAnswer reports whether a response with this status is one to store and replay.
func isAnswer(status int) bool { return status >= http.StatusOK && status < http.StatusBadRequest }

// withoutAnswer is what is left of r when its answer is not kept.
func (r *record) withoutAnswer() *record {
	return &record{state: unknown, holder: r.holder, payload: r.payload, status: r.status}
}

type recordReader struct {
	rest   []byte
	broken bool
}

func (r *recordReader) text() string {
	size, n := binary.Uvarint(r.rest)
	if n <= 0 || size > uint64(len(r.rest)-n) {
		r.rest, r.broken = nil, true
		return ""
	}
	text := r.rest[n:][:size]
	r.rest = r.rest[n:][size:]
	return string(text)
}

func (r *recordReader) header() http.Header {
	h := http.Header{}
	for name := r.text(); name != ""; name = r.text() {
		h[name] = append(h[name], r.text())
	}
	return h
}
