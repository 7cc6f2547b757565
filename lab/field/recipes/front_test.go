package recipes

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/time/rate"

	"github.com/steady/steady/lab/field/internal/program"
)

var silent = log.New(io.Discard, "", 0)

// front is the TLS server that an SDK calls. It can be stopped, and started on the same port.
type front struct {
	addr    string
	handler http.Handler
	server  *httptest.Server
}

func newFront(t *testing.T, handler http.Handler) *front {
	f := &front{addr: "127.0.0.1:" + program.FreePort(t), handler: handler}
	must(t, f.start())
	t.Cleanup(f.stop)
	return f
}

func (f *front) start() error {
	listener, err := net.Listen("tcp", f.addr)
	if err != nil {
		return err
	}
	f.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: f.handler, ErrorLog: silent}}
	f.server.StartTLS()
	return nil
}

func (f *front) stop() { _ = f.server.Config.Close() }

// site is what a client needs to reach some fronts, all of which have the same certificate.
type site struct {
	urls        []string
	certificate *x509.Certificate
	throttled   bool // asks for a server's own throttling, where the front has none
}

func siteOf(fronts ...*front) site {
	s := site{certificate: fronts[0].server.Certificate()}
	for _, f := range fronts {
		s.urls = append(s.urls, "https://"+f.addr)
	}
	return s
}

func (s site) url() string { return s.urls[0] }

func (s site) tls() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(s.certificate)
	return &tls.Config{RootCAs: roots}
}

// plain returns the transport of an SDK alone.
func (s site) plain() *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.TLSClientConfig = s.tls()
	return base
}

func (s site) plainClient() *http.Client { return &http.Client{Transport: s.plain()} }

// proxyTo acts as a load balancer does: it keeps the Host, and answers 502 while the server is down.
func proxyTo(t *testing.T, server string, tlsConfig *tls.Config) http.Handler {
	target, err := url.Parse(server)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{TLSClientConfig: tlsConfig, MaxIdleConnsPerHost: 64, DisableCompression: true}
	proxy.ErrorLog = silent
	return proxy
}

// answer returns a handler that reads the request and gives a fixed answer. header has names and values in turn.
func answer(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if strings.HasPrefix(body, "{") {
			w.Header().Set("Content-Type", "application/json")
		}
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// faultPeriod shares no factor with the number of requests in a call, so each step gets its turn.
const faultPeriod = 7

// sometimes gives every seventh request to one of the faults, in turn.
func sometimes(next http.Handler, faults ...http.Handler) http.Handler {
	var requests atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(requests.Add(1)); n%faultPeriod == 0 {
			faults[n/faultPeriod%len(faults)].ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func limited(next, refuse http.Handler, quota *rate.Limiter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !quota.Allow() {
			refuse.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// cut lets next do its work, and closes the connection after so many bytes of the answer's body. With
// none, the headers are lost too.
func cut(next http.Handler, after int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(&cutWriter{w, after}, r)
		panic(http.ErrAbortHandler)
	})
}

type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if len(p) >= w.left {
		panic(http.ErrAbortHandler)
	}
	w.left -= len(p)
	return w.ResponseWriter.Write(p)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
