package idem

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var goldenRecords = func() map[string]*record {
	holder, payload := [16]byte([]byte("0123456789abcdef")), digest(bytes.Repeat([]byte{0xee}, 32))
	none := http.Header{}
	return map[string]*record{
		"running": {state: running, holder: holder, payload: payload, tail: time.Hour, header: none, trailer: none, body: []byte{}},
		"unknown": {state: unknown, holder: holder, payload: payload, status: 502, header: none, trailer: none, body: []byte{}},
		"answered": {
			state: answered, holder: holder, payload: payload, status: 201,
			header:  http.Header{"Content-Type": {"text/plain"}, "X-Odd": {"", "\xff", strings.Repeat("x", 130)}},
			trailer: http.Header{"X-Sum": {"7"}},
			body:    []byte("paid\x00"),
		},
	}
}()

// The golden file is never regenerated. A new version gets a new file beside it.
func TestGoldenRecords(t *testing.T) {
	text, err := os.ReadFile("testdata/records-v1.golden")
	if err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(string(text))
	if len(words) != 2*len(goldenRecords) {
		t.Fatalf("the file has %d words, want a name and its bytes for each of %d records", len(words), len(goldenRecords))
	}
	for pair := range slices.Chunk(words, 2) {
		want := goldenRecords[pair[0]]
		data, _ := hex.DecodeString(pair[1])
		if got, err := decodeRecord(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s reads as %+v, %v", pair[0], got, err)
		}
		if got := want.encode(); !bytes.Equal(got, data) {
			t.Errorf("%s is written as %x", pair[0], got)
		}
	}
}

func sealed(data []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(data), crc32.ChecksumIEEE(data))
}

func TestDamagedRecordsAreErrors(t *testing.T) {
	whole := goldenRecords["answered"].encode()
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1
		for _, data := range [][]byte{flipped, whole[:i]} {
			if _, err := decodeRecord(data); !errors.Is(err, ErrBadRecord) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	for _, r := range []record{{state: 'X'}, {state: answered, status: 500}, {state: running, tail: 2 * maxDuration}} {
		if _, err := decodeRecord(r.encode()); !errors.Is(err, ErrBadRecord) {
			t.Errorf("%+v gave %v", r, err)
		}
	}
	if _, err := decodeRecord(sealed([]byte{2, 'A'})); !errors.Is(err, ErrBadRecord) || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a later version gave %v", err)
	}
}

func FuzzRecord(f *testing.F) {
	for _, r := range goldenRecords {
		data := r.encode()
		f.Add(data[:len(data)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decodeRecord(sealed(data))
		if err != nil {
			return
		}
		if again, err := decodeRecord(r.encode()); err != nil || !reflect.DeepEqual(again, r) {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
