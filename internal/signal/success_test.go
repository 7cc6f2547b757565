package signal

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/respbody"
)

// trickle returns a GraphQL 200 whose body begins with start at once, and ends with rest a minute later.
func trickle(start, rest string, header ...string) *http.Response {
	resp := sample{status: http.StatusOK, header: header}.response()
	r, w := io.Pipe()
	resp.Body, resp.ContentLength = r, -1
	go func() {
		if start != "" {
			_, _ = io.WriteString(w, start)
		}
		time.Sleep(time.Minute)
		_, _ = io.WriteString(w, rest)
		_ = w.Close()
	}()
	return resp
}

func TestAHealthyBodyIsNotHeldBack(t *testing.T) {
	for _, c := range []struct {
		start, contentType string
		held               time.Duration
	}{
		{`{"data":{`, "application/json", 0},
		{`{ "data": { "viewer": "`, "application/json", 0},
		{`[`, "application/json", 0},
		{``, "text/event-stream", 0},
		{``, "multipart/mixed", 0},
		{``, "application/json", 50 * time.Millisecond}, // only the headers wait, and only once
	} {
		synctest.Test(t, func(t *testing.T) {
			resp, began := trickle(c.start, "rest", "Content-Type", c.contentType, "X-Ratelimit-Remaining", "0"), time.Now()
			if first, again := Read(resp), Read(resp); first != (Verdict{}) || again != first {
				t.Errorf("%q is taken for a failure", c.start)
			}
			start := make([]byte, len(c.start))
			if _, _ = io.ReadFull(resp.Body, start); time.Since(began) != c.held {
				t.Errorf("%q as %s was held for %v, want %v", c.start, c.contentType, time.Since(began), c.held)
			}
			if rest, err := io.ReadAll(resp.Body); err != nil || string(start)+string(rest) != c.start+"rest" {
				t.Errorf("the body became %q %q, error %v", start, rest, err)
			}
		})
	}
}

func TestOnlyTheStartOfABodyIsRead(t *testing.T) {
	const size = 1 << 20
	for _, c := range []struct {
		status int
		start  string
		most   int
	}{{200, `{"data":{"a":"`, 2 << 10}, {200, `{"errors":["`, 10 << 10}, {400, `{"a":"`, 66 << 10}, {404, "", 0}} {
		body := strings.NewReader(c.start + strings.Repeat("x", size-len(c.start)))
		resp := sample{status: c.status}.response()
		resp.Body = io.NopCloser(body)
		if Read(resp); size-body.Len() > c.most {
			t.Errorf("%d %s: read %d bytes, want at most %d", c.status, c.start, size-body.Len(), c.most)
		}
	}
}

func TestAPeekGoesOnFromAGlance(t *testing.T) {
	body := `{"data":{"a":"` + strings.Repeat("x", 20<<10) + `"}}`
	resp := sample{status: http.StatusOK, body: body}.response()
	Read(resp)
	if start, whole := respbody.Peek(resp); !whole || string(start) != body {
		t.Errorf("peeked at %d bytes of %d", len(start), len(body))
	}
}

func TestDeepAndWideBodiesAreCut(t *testing.T) {
	for _, piece := range []string{"[", `{"a":`, "[1,", "<a>", `[` + strings.Repeat("1,", 1000), "<a>" + strings.Repeat("<b>1</b>", 1000)} {
		if fs := parseFields([]byte(strings.Repeat(piece, maxInflated/len(piece)))); len(fs) > maxFields {
			t.Errorf("%.10s: %d fields", piece, len(fs))
		}
	}
}

func BenchmarkReadAHealthyAnswer(b *testing.B) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		resp := sample{status: http.StatusOK, body: "{}", header: []string{"Content-Type", "application/json", "Date", date}}.response()
		resp.Request.Method, resp.Request.URL.Path = method, "/v1/orders"
		b.Run(method, func(b *testing.B) {
			for b.Loop() {
				Read(resp)
			}
		})
	}
}
