package attempt

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"strings"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady/internal/reroute"
)

// IsPermanent reports whether a transport's error would come again however well the server is: a
// certificate, a scheme, a port, a malformed request, or a file that cannot be read for its body.
func IsPermanent(err error) bool {
	if transient, _ := retryablehttp.DefaultRetryPolicy(context.Background(), nil, AsClientError(err)); !transient {
		return true
	}
	var (
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		file        *fs.PathError
		address     *net.AddrError
		op          *net.OpError
	)
	if errors.As(err, &certificate) || errors.As(err, &notTLS) || errors.As(err, &file) || errors.As(err, &address) {
		return true
	}
	if errors.As(err, &op) && op.Op == "remote error" {
		return !mentions(err, passingAlerts[:])
	}
	return reroute.IsRejected(err) || IsMalformed(err) || mentions(err, unfitForHTTP2[:])
}

// passingAlerts are the TLS alerts for a fault in the server or a record damaged on the way. Any other
// is a disagreement, which another connection would meet as well.
var passingAlerts = [...]string{"internal error", "bad record MAC", "decryption failed", "record overflow", "user canceled"}

// IsMalformed reports whether err blames the request itself, so that no other server would do better.
func IsMalformed(err error) bool { return mentions(err, malformedRequests[:]) }

func mentions(err error, mistakes []string) bool {
	text := err.Error()
	for _, mistake := range mistakes {
		if strings.Contains(text, mistake) {
			return true
		}
	}
	return false
}

// malformedRequests are net/http's words for them, which come with no type.
var malformedRequests = [...]string{
	"http: no Host in request URL", "http: nil Request.", "net/http: invalid method", "net/http: invalid trailer",
	"http: ContentLength=", "http: Request.ContentLength=", "request body larger than specified content length",
	"request header list larger than peer's advertised limit", "net/http: invalid header", "unsupported protocol scheme",
	"can't write control character in Request.URL", "invalid Trailer key",
}

// unfitForHTTP2 are its words for requests that it might have sent over HTTP/1.
var unfitForHTTP2 = [...]string{
	"invalid Host header", "invalid request :path", "invalid Connection request header",
	"invalid Upgrade request header", "invalid Transfer-Encoding request header",
}

// AsClientError gives err the shape that go-retryablehttp's policies expect: the transport's own error
// directly under a url.Error. It has no URL, which their patterns would match as well.
func AsClientError(err error) *url.Error {
	// A layer's marks wrap an error and add no text.
	for inner := errors.Unwrap(err); inner != nil && inner.Error() == err.Error(); inner = errors.Unwrap(err) {
		err = inner
	}
	return &url.Error{Op: "RoundTrip", Err: err}
}

// unprocessed reports whether an HTTP/2 server said that it had not begun on the request.
func unprocessed(err error) bool {
	const refusedStream = 7
	var reset streamError
	if errors.As(err, &reset) {
		return reset.Code == refusedStream
	}
	// net/http gives these as text alone.
	text := err.Error()
	return strings.Contains(text, "received Server's graceful shutdown GOAWAY") ||
		strings.Contains(text, "cannot retry err [stream error") && strings.Contains(text, "REFUSED_STREAM")
}

// streamError has the shape that net/http's unexported HTTP/2 error converts itself to.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "HTTP/2 stream error" }
