package respbody

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

func answer(body io.Reader) *http.Response { return &http.Response{Body: io.NopCloser(body)} }

func TestAPeekLeavesTheBodyAsItWas(t *testing.T) {
	for size, wantWhole := range map[int]bool{0: true, 100: true, peekSize: true, 4 * peekSize: false} {
		text := strings.Repeat("x", size)
		resp := answer(strings.NewReader(text))
		start, whole := Peek(resp)
		if whole != wantWhole || len(start) < min(size, peekSize) || len(start) > 2*peekSize {
			t.Errorf("%d bytes: saw %d, whole %v", size, len(start), whole)
		}
		if err := iotest.TestReader(resp.Body, []byte(text)); err != nil {
			t.Errorf("%d bytes: %.200v", size, err)
		}
	}
}

func TestLayersShareOneWaitForASlowBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		time.AfterFunc(time.Minute, func() { _, _ = io.WriteString(w, "late"); _ = w.Close() })
		resp, began := &http.Response{Body: r}, time.Now()
		Peek(resp)
		OnEnd(resp, func(error) {})
		if _, whole := Peek(resp); whole || time.Since(began) != peekTime {
			t.Errorf("two peeks took %v, whole %v", time.Since(began), whole)
		}
		if body, err := io.ReadAll(resp.Body); string(body) != "late" || err != nil {
			t.Errorf("body %q, error %v", body, err)
		}
	})
}

func TestOnEndTellsOnceHowTheBodyEnded(t *testing.T) {
	for name, c := range map[string]struct {
		body io.Reader
		read bool
		want error
	}{
		"whole":  {strings.NewReader("x"), true, io.EOF},
		"cut":    {iotest.ErrReader(io.ErrUnexpectedEOF), true, io.ErrUnexpectedEOF},
		"closed": {strings.NewReader("x"), false, nil},
	} {
		var told []error
		resp := answer(c.body)
		OnEnd(resp, func(err error) { told = append(told, err) })
		if c.read {
			_, _ = io.ReadAll(resp.Body)
		}
		if _ = resp.Body.Close(); len(told) != 1 || !errors.Is(told[0], c.want) {
			t.Errorf("%s: told %v, want %v", name, told, c.want)
		}
	}
}
