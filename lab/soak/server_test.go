package soak

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// content is the body that belongs to a call's number, in either direction.
func content(direction string, number int) []byte {
	repeats := 1 + number%40
	if number%97 == 0 {
		repeats = 10_000 // longer than any buffer or peek
	}
	return bytes.Repeat(fmt.Appendf(nil, "%s %d;", direction, number), repeats)
}

// server applies a write to /keyed once for each key, and a write to any other path every time.
type server struct {
	t       *testing.T
	tls     *tls.Config
	address string
	current *http.Server

	effects  []atomic.Int32
	firstKey []atomic.Pointer[string]
	requests [3]atomic.Int64 // by major version of HTTP
	faults   atomic.Int64

	mu     sync.Mutex
	random *rand.Rand
}

func (s *server) start() {
	var listener net.Listener
	var err error
	for range 200 { // an outgoing connection may hold the port for a moment
		if listener, err = net.Listen("tcp", s.address); err == nil {
			s.address = listener.Addr().String()
			current := &http.Server{Handler: s, TLSConfig: s.tls.Clone(), ErrorLog: log.New(io.Discard, "", 0)}
			s.current = current
			go func() { _ = current.ServeTLS(listener, "", "") }()
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	s.t.Error(err)
}

// restart ends every connection, with notice or without.
func (s *server) restart(graceful bool) {
	if graceful {
		ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		_ = s.current.Shutdown(ctx)
		cancel()
	}
	_ = s.current.Close()
	s.start()
}

type fault int

const (
	resetBefore fault = iota
	resetAfter
	errorBefore
	errorAfter
	longError
	overloaded
	throttled
	stallBefore
	stallInBody
	cutBody
	goAway
	faultKinds
)

// pick gives each fault to one request in 300.
func (s *server) pick() fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := fault(s.random.IntN(300))
	if f < faultKinds {
		s.faults.Add(1)
	}
	return f
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests[r.ProtoMajor].Add(1)
	number, _ := strconv.Atoi(r.URL.Query().Get("call"))
	f := s.pick()
	if turnAway(w, f, number) { // before the request's body is read, which a client must cope with
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if f == stallBefore {
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
	if r.Method != http.MethodGet {
		if !bytes.Equal(body, content("request", number)) {
			s.t.Errorf("call %d arrived with a wrong body of %d bytes", number, len(body))
		}
		s.apply(r, number)
	}
	answer(w, r, f, content("answer", number))
}

func turnAway(w http.ResponseWriter, f fault, number int) bool {
	status, body := 0, content("error", number)
	switch f {
	case resetBefore:
		panic(http.ErrAbortHandler)
	case errorBefore:
		status = http.StatusBadGateway
	case longError:
		status, body = 529, bytes.Repeat(body, 1+100_000/len(body))
	case overloaded:
		w.Header().Set("Retry-After-Ms", "1")
		status = http.StatusServiceUnavailable
	case throttled:
		w.Header().Set("Retry-After-Ms", "1")
		status = http.StatusTooManyRequests
	default:
		return false
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
	return true
}

func (s *server) apply(r *http.Request, number int) {
	if key := r.Header.Get("Idempotency-Key"); r.URL.Path == "/keyed" && key != "" {
		if !s.firstKey[number].CompareAndSwap(nil, &key) && *s.firstKey[number].Load() == key {
			return
		}
	}
	s.effects[number].Add(1)
}

func answer(w http.ResponseWriter, r *http.Request, f fault, body []byte) {
	switch f {
	case resetAfter:
		panic(http.ErrAbortHandler)
	case errorAfter:
		w.WriteHeader(http.StatusInternalServerError)
	case stallInBody, cutBody:
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
		if f == stallInBody {
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	case goAway:
		w.Header().Set("Connection", "close") // over HTTP/2, net/http sends GOAWAY for this
		fallthrough
	default:
		_, _ = w.Write(body)
	}
}
