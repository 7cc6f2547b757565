package reqbody

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func fileOf(t *testing.T, content string) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "body")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func isClosed(file *os.File) bool {
	_, err := file.Seek(0, io.SeekCurrent)
	return errors.Is(err, os.ErrClosed)
}

func TestASeekableBodyIsRewoundToWhereItBegan(t *testing.T) {
	for name, body := range map[string]io.ReadSeeker{
		"a file":               fileOf(t, "0123456789"),
		"a section":            io.NewSectionReader(strings.NewReader("0123456789abc"), 0, 10),
		"a reader with no Len": struct{ io.ReadSeeker }{strings.NewReader("0123456789")},
	} {
		_, _ = body.Seek(2, io.SeekStart)
		var replay Replay
		req := replay.Start(put(t.Context(), body), 1)
		_, _ = req.Body.Read(make([]byte, 3))
		for range 2 {
			earlier := req
			var err error
			if req, err = replay.Next(t.Context()); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if n, _ := earlier.Body.Read(make([]byte, 1)); n > 0 {
				t.Errorf("%s: an earlier attempt can still read", name)
			}
			if got := readAll(req); got != "23456789" {
				t.Errorf("%s: sent %q", name, got)
			}
		}
	}
}

func TestAFileIsClosedWhenTheCallAndItsLastAttemptAreDone(t *testing.T) {
	file := fileOf(t, "body")
	var replay Replay
	first := replay.Start(put(t.Context(), file), 1)
	readAll(first)
	second, _ := replay.Next(t.Context())
	if replay.Finish(); isClosed(file) || readAll(second) != "body" || !isClosed(file) {
		t.Error("want it open until the last attempt closes it, and closed then")
	}
}

// slowSeeker is a seekable body whose Read blocks.
type slowSeeker struct {
	io.Reader
	rewound bool
}

func (s *slowSeeker) Seek(_ int64, whence int) (int64, error) {
	s.rewound = s.rewound || whence == io.SeekStart
	return 0, nil
}

func TestASeekableBodyIsNotRewoundUnderARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		body := &slowSeeker{Reader: r}
		var replay Replay
		first := replay.Start(put(t.Context(), body), 1)
		go readAll(first)
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := replay.Next(ctx); !errors.Is(err, context.DeadlineExceeded) || body.rewound {
			t.Errorf("error %v, rewound %v; want it to wait for the Read", err, body.rewound)
		}
		_ = w.Close()
		if _, err := replay.Next(t.Context()); err != nil || !body.rewound {
			t.Errorf("after the Read: error %v, rewound %v", err, body.rewound)
		}
	})
}

func TestABodyThatChangedIsNeverSentWhole(t *testing.T) {
	for _, later := range []string{"0123x56789", "01234", "x123456789 and more"} {
		file := fileOf(t, "0123456789")
		var replay Replay
		first := replay.Start(put(t.Context(), file), 1)
		readAll(first)
		if err := os.WriteFile(file.Name(), []byte(later), 0o600); err != nil {
			t.Fatal(err)
		}
		second, _ := replay.Next(t.Context())
		sent, err := io.ReadAll(second.Body)
		if !errors.Is(err, errChanged) || len(sent) >= 10 || replay.Possible() || !Broken(second.Body) {
			t.Errorf("%q: sent %q, error %v", later, sent, err)
		}
	}
}

func TestAPipeIsRecordedAlthoughItIsAFile(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_, _ = w.WriteString("piped")
	_ = w.Close()
	var replay Replay
	first := replay.Start(put(t.Context(), r), 100)
	defer replay.Finish()
	readAll(first)
	if second, err := replay.Next(t.Context()); err != nil || readAll(second) != "piped" {
		t.Errorf("error %v, want the same bytes again", err)
	}
}

func TestEveryLayerCanRewindOneFile(t *testing.T) {
	file := fileOf(t, "0123456789")
	var outer Replay
	req := outer.Start(put(t.Context(), file), 1)
	for range 2 {
		looked, _, _, _ := Buffer(req, 4)
		var inner Replay
		first := inner.Start(looked, 1)
		readAll(first)
		if second, err := inner.Next(t.Context()); err != nil || readAll(second) != "0123456789" {
			t.Fatalf("error %v, want the whole file again", err)
		}
		inner.Finish()
		req, _ = outer.Next(t.Context())
	}
	readAll(req)
	if outer.Finish(); !isClosed(file) {
		t.Error("the file is still open")
	}
}

func TestTheDefaultLimitIsHigherForADeclaredLength(t *testing.T) {
	data := make([]byte, 5<<20+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	part := string(data)
	for _, c := range []struct {
		declared, limit int64
		replayed        bool
	}{{int64(len(part)), 0, true}, {-1, 0, false}, {int64(len(part)), 4 << 20, false}, {declaredLimit + 1, 0, false}} {
		req := put(t.Context(), &source{Reader: strings.NewReader(part)})
		req.ContentLength = c.declared
		var replay Replay
		first := replay.Start(req, c.limit)
		readAll(first)
		if second, err := replay.Next(t.Context()); (err == nil) != c.replayed || err == nil && readAll(second) != part {
			t.Errorf("%+v: error %v", c, err)
		}
	}
}
