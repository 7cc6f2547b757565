package modelcheck

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
)

// server is a real HTTP server on connections in memory. It is its own listener.
type server struct {
	*world
	http     http.Server
	incoming chan net.Conn
	receipts map[string]string // by idempotency key; guarded by the world's lock
}

func newServer(w *world) *server {
	s := &server{world: w, incoming: make(chan net.Conn), receipts: map[string]string{}}
	s.http.Handler = s
	go func() { _ = s.http.Serve(s) }()
	return s
}

func (s *server) connect() net.Conn {
	near, far := net.Pipe()
	s.incoming <- far
	return near
}

func (s *server) Accept() (net.Conn, error) {
	if conn, ok := <-s.incoming; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (s *server) Close() error {
	close(s.incoming)
	return nil
}

func (s *server) Addr() net.Addr { return &net.TCPAddr{} }

func (s *server) close() { _ = s.http.Close() }

var (
	// Before the work, so that it is not done.
	refusals = []string{"402", "429", "503 with a wait", "500 before the work", "request dropped"}
	// After the work.
	mishaps = []string{"reply lost", "body cut", "408", "500", "502", "504", "303 to a page that is missing"}
)

// ServeHTTP does an order's work whether or not its client is still there.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	if _, err := io.ReadAll(r.Body); err != nil {
		return
	}
	id, _ := strconv.Atoi(r.Header.Get("X-Request-Id"))
	s.mu.Lock()
	c := s.calls[id]
	s.mu.Unlock()
	time.Sleep(pick(s.world, time.Millisecond, 50*time.Millisecond, time.Second, 4*time.Second, 14*time.Second))
	fault, receipt := s.fault(c, 1.5, refusals...), ""
	if fault == "" {
		fault, receipt = s.fault(c, 1, mishaps...), s.work(c, r.Header.Get("Idempotency-Key"))
		time.Sleep(pick(s.world, 0, 10*time.Millisecond, 2*time.Second))
	}
	switch fault {
	case "":
		fmt.Fprint(w, receipt)
	case "request dropped", "reply lost":
		panic(http.ErrAbortHandler)
	case "body cut":
		fmt.Fprint(w, receipt[:3])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	case "503 with a wait":
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusServiceUnavailable)
	case "303 to a page that is missing":
		http.Redirect(w, r, "/receipt", http.StatusSeeOther)
	default:
		status, _ := strconv.Atoi(fault[:3])
		w.WriteHeader(status)
	}
}

func (s *server) work(c *call, key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if receipt, done := s.receipts[key]; done && s.honoursKeys && key != "" {
		return receipt
	}
	c.effects = append(c.effects, time.Now())
	s.note(c, "TAKES EFFECT")
	s.receipts[key] = receiptFor(c)
	return receiptFor(c)
}

func receiptFor(c *call) string { return fmt.Sprintf("order %d of %s is placed", c.order, c.account) }
