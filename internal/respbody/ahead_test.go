package respbody

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFillThatTimesOutLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, server := io.Pipe()
		go func() {
			_, _ = io.WriteString(server, "early ")
			time.Sleep(time.Minute)
			_, _ = io.WriteString(server, "late")
			_ = server.Close()
		}()
		ahead := NewAhead(source)
		if !ahead.Fill(time.After(time.Second)) || ahead.Fill(time.After(time.Second)) {
			t.Error("want the first fill to end in time, and the second not to")
		}
		if held, err := ahead.Held(); string(held) != "early " || err != nil {
			t.Errorf("holds %q, %v", held, err)
		}
		if all, err := io.ReadAll(ahead); string(all) != "early late" || err != nil {
			t.Errorf("read %q, %v", all, err)
		}
	})
}

func TestAGlanceDoesNotWaitWhenEnoughIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, server := io.Pipe()
		go func() { _, _ = io.WriteString(server, "healthy") }()
		ahead, began := NewAhead(source), time.Now()
		defer func() { _ = ahead.Close() }()
		ahead.Fill(nil)
		start, _ := Glance(&http.Response{Body: ahead}, func([]byte) bool { return true })
		if string(start) != "healthy" || time.Since(began) > 0 {
			t.Errorf("got %q after %v", start, time.Since(began))
		}
	})
}
