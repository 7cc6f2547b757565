package retry_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

var errCut = errors.New("cut")

// object has no period, so bytes from the wrong offset do not pass for the right ones.
var object = func() string {
	data := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}()

func serveObject(w http.ResponseWriter, r *http.Request, content, etag string) {
	if etag != "" {
		w.Header().Set("ETag", etag)
	}
	http.ServeContent(w, r, "", time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), strings.NewReader(content))
}

// download answers as http.ServeContent does, and breaks the body after cutAt bytes if it is longer.
func download(cutAt int, change ...func(*http.Response)) kit.Step {
	return downloadOf(object, `"v1"`, cutAt, change...)
}

func downloadOf(content, etag string, cutAt int, change ...func(*http.Response)) kit.Step {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		serveObject(w, req, content, etag)
		resp := w.Result()
		resp.Request = req
		if cutAt < w.Body.Len() {
			resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(w.Body, int64(cutAt)), iotest.ErrReader(errCut)))
		}
		for _, f := range change {
			f(resp)
		}
		return resp, nil
	}
}

const uncut = 1 << 30

func with(name, value string) func(*http.Response) {
	return func(resp *http.Response) { resp.Header.Set(name, value) }
}

func chunked(resp *http.Response) { resp.ContentLength = -1 }

// asking makes step see another value of a header. "" removes it.
func asking(name, value string, step kit.Step) kit.Step {
	return func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set(name, value)
		return step(req)
	}
}

const awsSigned = "AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=host;%sx-amz-date, Signature=00"

func TestACutDownloadContinues(t *testing.T) {
	for name, c := range map[string]struct {
		steps  []kit.Step
		header []string
		want   string
	}{
		"more often than MaxAttempts":   {steps: []kit.Step{download(9000)}, want: object},
		"before its first byte":         {steps: []kit.Step{download(0), download(uncut)}, want: object},
		"of unknown length":             {steps: []kit.Step{download(40_000, chunked)}, want: object},
		"through failures":              {steps: []kit.Step{download(5), busy, kit.Lost(errCut), download(uncut)}, want: object},
		"in ranges shorter than asked":  {steps: []kit.Step{download(5), asking("Range", "bytes=5-99", download(uncut)), download(uncut)}, want: object},
		"within the caller's range":     {[]kit.Step{download(3000)}, []string{"Range", "bytes=100-9999"}, object[100:10_000]},
		"within a suffix":               {[]kit.Step{download(3000)}, []string{"Range", "bytes=-8000"}, object[92_000:]},
		"if Range is not signed":        {[]kit.Step{download(60_000)}, []string{"Authorization", fmt.Sprintf(awsSigned, "")}, object},
		"in an encoding that is stored": {[]kit.Step{download(60_000, with("Content-Encoding", "br"))}, []string{"Accept-Encoding", "br"}, object},
	} {
		synctest.Test(t, func(t *testing.T) {
			server, req := kit.Play(c.steps...), kit.Request(t.Context(), "GET", url, nil, c.header...)
			if r := kit.Do(retry.New(retry.Config{}).Wrap(server), req); r.Err != nil || r.Body != c.want {
				t.Errorf("%s: %d bytes of %d, error %v", name, len(r.Body), len(c.want), r.Err)
			}
			if got := server.Arrivals()[1].Header.Get("If-Range"); got != `"v1"` || len(req.Header) != len(c.header)/2 {
				t.Errorf("%s: If-Range is %q, and the caller's headers are %v", name, got, req.Header)
			}
		})
	}
}

func TestADownloadIsNeverSpliced(t *testing.T) {
	const cutAt = 5000
	first, rest, other := download(cutAt), download(uncut), strings.Repeat("x", len(object))
	for name, c := range map[string]struct {
		steps  []kit.Step
		header []string
		sent   int
	}{
		"no validator but a date":      {[]kit.Step{downloadOf(object, "", cutAt), rest}, nil, 1},
		"a weak validator":             {[]kit.Step{downloadOf(object, `W/"v1"`, cutAt), rest}, nil, 1},
		"no ranges offered":            {[]kit.Step{download(cutAt, with("Accept-Ranges", "none")), rest}, nil, 1},
		"compressed on the fly":        {[]kit.Step{download(cutAt, chunked, with("Content-Encoding", "gzip")), rest}, nil, 1},
		"trailers":                     {[]kit.Step{download(cutAt, func(r *http.Response) { r.Trailer = http.Header{"Digest": nil} }), rest}, nil, 1},
		"a signed range":               {[]kit.Step{first, rest}, []string{"Range", "bytes=0-", "Authorization", fmt.Sprintf(awsSigned, "range;")}, 1},
		"an Azure shared key":          {[]kit.Step{first, rest}, []string{"Authorization", "SharedKey account:c2ln"}, 1},
		"a message signature":          {[]kit.Step{first, rest}, []string{"Range", "bytes=0-", "Signature-Input", `sig=("@method" "range")`}, 1},
		"a changed object":             {[]kit.Step{first, downloadOf(other, `"v2"`, uncut)}, nil, 2},
		"the same, ignoring If-Range":  {[]kit.Step{first, asking("If-Range", "", downloadOf(other, `"v2"`, uncut))}, nil, 2},
		"a range with no validator":    {[]kit.Step{first, asking("If-Range", "", downloadOf(other, "", uncut))}, nil, 2},
		"another size under one ETag":  {[]kit.Step{first, downloadOf(other+"x", `"v1"`, uncut)}, nil, 2},
		"another date under one ETag":  {[]kit.Step{first, downloadOf(other, `"v1"`, uncut, with("Last-Modified", "Fri, 01 Jan 2021 00:00:00 GMT"))}, nil, 2},
		"another encoding":             {[]kit.Step{first, download(uncut, with("Content-Encoding", "gzip"))}, nil, 2},
		"a range that is ignored":      {[]kit.Step{first, asking("Range", "", rest)}, nil, 2},
		"a range from the wrong byte":  {[]kit.Step{first, asking("Range", "bytes=4999-", rest)}, nil, 2},
		"a range of the wrong length":  {[]kit.Step{first, download(uncut, with("Content-Range", "bytes 5000-5001/100000"))}, nil, 2},
		"a range past the caller's":    {[]kit.Step{first, asking("Range", "bytes=5000-", rest)}, []string{"Range", "bytes=0-9999"}, 2},
		"a range of an unknown whole":  {[]kit.Step{download(cutAt, chunked), download(uncut, with("Content-Range", "bytes 5000-99999/*"))}, nil, 2},
		"a signature that has expired": {[]kit.Step{first, kit.Answer(403, "expired")}, nil, 2},
		"a server that stays down":     {[]kit.Step{first, busy}, nil, 4},
		"ranges that bring nothing":    {[]kit.Step{first, download(0)}, nil, 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := kit.Play(c.steps...)
			r := kit.Do(retry.New(retry.Config{}).Wrap(server), kit.Request(t.Context(), "GET", url, nil, c.header...))
			if !errors.Is(r.Err, errCut) || r.Body != object[:cutAt] || server.Sent() != c.sent {
				t.Errorf("%s: %d bytes, error %v, %d requests; want %d, the cut, %d", name, len(r.Body), r.Err, server.Sent(), cutAt, c.sent)
			}
		})
	}
}

func TestResumingKeepsToTheLimitsOfRetries(t *testing.T) {
	never := func(context.Context, *http.Response, error) (bool, error) { return false, nil }
	for name, c := range map[string]struct {
		cfg     retry.Config
		sent    int
		reasons []string
	}{
		"turned off":   {retry.Config{DisableResume: true}, 1, nil},
		"one attempt":  {retry.Config{MaxAttempts: 1}, 1, []string{"attempts"}},
		"a CheckRetry": {retry.Config{CheckRetry: never}, 1, nil},
		"the budget":   {retry.Config{Budget: retry.Budget{Floor: 5}}, 6, []string{"budget"}},
		"the deadline": {retry.Config{Backoff: retry.Fixed, MinBackoff: 25 * time.Second}, 3, []string{"wait"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			server, events := kit.Play(download(10)), new(kit.Events)
			ctx, cancel := context.WithTimeout(transport.WithObservers(t.Context(), events), time.Minute)
			defer cancel()
			r := kit.Get(ctx, retry.New(c.cfg).Wrap(server), url)
			if reasons := events.Reasons(transport.EventGiveUp); !errors.Is(r.Err, errCut) || server.Sent() != c.sent || !slices.Equal(reasons, c.reasons) {
				t.Errorf("%s: error %v, %d requests, gave up for %q", name, r.Err, server.Sent(), reasons)
			}
		})
	}
}

func TestOnlyAGetIsResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(download(10))
		if r := kit.Do(retry.New(retry.Config{}).Wrap(server), kit.Request(t.Context(), "PUT", url, nil)); !errors.Is(r.Err, errCut) || server.Sent() != 1 {
			t.Errorf("error %v, %d requests", r.Err, server.Sent())
		}
	})
}

func TestCloseOrCancelEndsAReadThatIsResuming(t *testing.T) {
	for name, cfg := range map[string]retry.Config{"in a backoff": {Backoff: retry.Fixed, MinBackoff: time.Minute}, "in a request": {}} {
		for _, want := range []error{errCut, context.Canceled} {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				server, began := kit.Play(download(10), kit.After(time.Hour, download(uncut))), time.Now()
				resp, _ := retry.New(cfg).Wrap(server).RoundTrip(kit.Request(ctx, "GET", url, nil))
				defer resp.Body.Close()
				if errors.Is(want, errCut) {
					cancel = func() { _ = resp.Body.Close() }
				}
				time.AfterFunc(time.Second, cancel)
				if _, err := io.ReadAll(resp.Body); !errors.Is(err, want) || time.Since(began) != time.Second {
					t.Errorf("%s: error %v after %v, want %v after 1s", name, err, time.Since(began), want)
				}
			})
		}
	}
}

func TestSmallAnswersAndThoseWithNoValidatorAreNotWrapped(t *testing.T) {
	kit.SkipUnderRace(t)
	for _, step := range []kit.Step{downloadOf(object[:1024], `"v1"`, uncut), downloadOf(object, "", uncut)} {
		req := kit.Request(t.Context(), "GET", url, nil)
		resp, _ := step(req)
		body := resp.Body
		rt := retry.New(retry.Config{}).Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return resp, nil }))
		if allocs := testing.AllocsPerRun(100, func() { _, _ = rt.RoundTrip(req) }); allocs > 0 || resp.Body != body {
			t.Errorf("%v allocations, and a body of type %T", allocs, resp.Body)
		}
	}
}

// cutWriter ends its response after left bytes: by a reset, or by silence.
type cutWriter struct {
	http.ResponseWriter
	left  int
	stall <-chan struct{}
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; n < len(p) {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		if w.stall != nil {
			<-w.stall
		}
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestDownloadsOverSockets(t *testing.T) {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(zip, object)
	_ = zip.Close()
	for _, http2 := range []bool{false, true} {
		var stalled atomic.Pointer[string]
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/cut":
				serveObject(&cutWriter{ResponseWriter: w, left: 30_000}, r, object, `"v1"`)
			case "/gzip":
				w.Header().Set("Content-Encoding", "gzip")
				serveObject(&cutWriter{ResponseWriter: w, left: 60_000}, r, zipped.String(), `"v1"`)
			case "/stall": // on the first connection that asks
				if stalled.CompareAndSwap(nil, &r.RemoteAddr); *stalled.Load() == r.RemoteAddr {
					w = &cutWriter{ResponseWriter: w, left: max(0, 30_000-30_000*len(r.Header["Range"])), stall: r.Context().Done()}
				}
				serveObject(w, r, object, `"v1"`)
			}
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		plain := server.Client().Transport
		rt := retry.New(retry.Config{MinBackoff: time.Millisecond}).Wrap(plain)

		kit.Get(t.Context(), rt, server.URL+"/cut").Want(t, 200, object)
		if r := kit.Get(t.Context(), plain, server.URL+"/cut"); r.Err == nil {
			t.Error("a plain client got the whole of it, so the test shows nothing")
		}
		if r := kit.Get(t.Context(), rt, server.URL+"/gzip"); r.Err == nil || !strings.HasPrefix(object, r.Body) {
			t.Errorf("decompressed: %d bytes, error %v; want a true prefix and the cut", len(r.Body), r.Err)
		}
		stack := steady.New(steady.Config{Base: plain, Timeout: transport.TimeoutConfig{Idle: 300 * time.Millisecond}})
		kit.Get(t.Context(), stack, server.URL+"/stall").Want(t, 200, object)
		server.Close()
	}
}
