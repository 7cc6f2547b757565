// Package resume decides whether a download can be continued with a range request, and whether the
// answer to that request continues it. The rules are those of RFC 9110, sections 13.1.5 and 14.
package resume

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// smallBody is the size of a body that arrives with its headers, and so is not worth watching.
const smallBody = 1 << 10

const unknown = -1

// Download is a position in one version of an object.
type Download struct {
	etag, modified, encoding string
	source                   *url.URL // after any redirects that the base followed
	next, end                int64    // the bytes still wanted; end may be unknown
	size                     int64    // of the whole object, or unknown
}

// Start reports whether the body of resp could be continued if it broke. It allocates nothing.
func Start(req *http.Request, resp *http.Response) (Download, bool) {
	if req.Method != http.MethodGet && req.Method != "" || resp.ContentLength >= 0 && resp.ContentLength <= smallBody {
		return Download{}, false
	}
	d := describe(resp)
	switch {
	case !isStrong(d.etag),
		req.Body != nil && req.Body != http.NoBody,
		resp.Body == nil || resp.Body == http.NoBody,
		resp.Uncompressed,                          // ranges count compressed bytes, and the reader has been given others
		d.encoding != "" && resp.ContentLength < 0, // compressed on the fly, so perhaps not the same way twice
		len(resp.Trailer) > 0,
		strings.EqualFold(resp.Header.Get("Accept-Ranges"), "none"):
		return Download{}, false
	case resp.StatusCode == http.StatusOK:
		d.end, d.size = max(resp.ContentLength, unknown), max(resp.ContentLength, unknown)
		return d, true
	case resp.StatusCode == http.StatusPartialContent && len(req.Header["Range"]) > 0:
		s, ok := spanOf(resp)
		d.next, d.end, d.size = s.start, s.end, s.size
		return d, ok
	}
	return Download{}, false
}

func describe(resp *http.Response) Download {
	d := Download{modified: resp.Header.Get("Last-Modified"), encoding: resp.Header.Get("Content-Encoding")}
	if etags := resp.Header["Etag"]; len(etags) == 1 {
		d.etag = etags[0]
	}
	if resp.Request != nil {
		d.source = resp.Request.URL
	}
	return d
}

// isStrong reports whether etag promises the same bytes. A date is never taken for such a promise:
// build tools give different files the same one.
func isStrong(etag string) bool { return len(etag) > 2 && etag[0] == '"' && etag[len(etag)-1] == '"' }

// Advance notes that n more bytes have been read.
func (d *Download) Advance(n int) { d.next += int64(n) }

// Done reports whether every byte is known to have been read.
func (d *Download) Done() bool { return d.end != unknown && d.next >= d.end }

// Request turns a copy of the first request into one for the rest. It reports false if that would
// break a signature.
func (d *Download) Request(req *http.Request) bool {
	if signsRange(req) {
		return false
	}
	want := "bytes=" + strconv.FormatInt(d.next, 10) + "-"
	if d.end != d.size {
		want += strconv.FormatInt(d.end-1, 10)
	}
	if req.Header == nil {
		req.Header = http.Header{}
	}
	req.Header.Set("Range", want)
	req.Header.Set("If-Range", d.etag)
	return true
}

// Accept reports whether resp has the next bytes of the same object, and how many. It does not rely on
// If-Range, which some servers ignore.
func (d *Download) Accept(resp *http.Response) (length int64, ok bool) {
	got := describe(resp)
	s, ok := spanOf(resp)
	switch {
	case !ok, resp.StatusCode != http.StatusPartialContent, resp.Uncompressed, resp.Body == nil,
		got.etag != d.etag, got.encoding != d.encoding, !isSameResource(got.source, d.source),
		got.modified != d.modified && got.modified != "" && d.modified != "",
		s.start != d.next,
		d.size != unknown && s.size != d.size,
		d.end != unknown && s.end > d.end,
		d.end == unknown && s.size == unknown:
		return 0, false
	}
	if d.end == unknown {
		d.end, d.size = s.size, s.size
	}
	return s.end - s.start, true
}

// isSameResource ignores the query, where a redirect to storage puts a new signature each time.
func isSameResource(a, b *url.URL) bool {
	return a == nil || b == nil || a.Host == b.Host && a.Path == b.Path
}

// span is the bytes from start up to end, of an object whose size may be unknown.
type span struct{ start, end, size int64 }

// spanOf parses a Content-Range such as "bytes 0-499/1234", and checks it against the body's length.
func spanOf(resp *http.Response) (span, bool) {
	text, isBytes := strings.CutPrefix(resp.Header.Get("Content-Range"), "bytes ")
	first, text, _ := strings.Cut(text, "-")
	last, size, _ := strings.Cut(text, "/")
	s := span{start: number(first), end: number(last) + 1, size: number(size)}
	return s, isBytes && s.start >= 0 && s.end > s.start && (size == "*" || s.size >= s.end) &&
		(resp.ContentLength < 0 || resp.ContentLength == s.end-s.start)
}

func number(digits string) int64 {
	n, err := strconv.ParseUint(digits, 10, 62)
	if err != nil {
		return unknown
	}
	return int64(n)
}
