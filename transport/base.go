package transport

import (
	"net"
	"net/http"
	"time"
)

// NewBase returns the transport that a stack sends through unless it is given another. It differs
// from [http.DefaultTransport] in three ways:
//
//   - It keeps 1,024 idle connections for each host instead of two, so that a busy client does not
//     dial for most of its calls.
//   - It waits at most ten minutes for response headers, because SDKs drop their own limit when
//     they are given a client.
//   - It pings an HTTP/2 connection that has been silent for 30 seconds.
//
// Dialling and the TLS handshake each get ten seconds. To change a bound, set its field on the
// result before the first call. Give the layers the *http.Transport itself, and not a wrapper of it:
// they clone it to move a retry off a bad connection.
func NewBase() *http.Transport {
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: 10 * time.Minute,
		ExpectContinueTimeout: time.Second,
		MaxIdleConns:          4096,
		MaxIdleConnsPerHost:   1024,
		IdleConnTimeout:       90 * time.Second,
		ForceAttemptHTTP2:     true,
		HTTP2:                 &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second},
	}
}
