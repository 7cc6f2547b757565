package transfer

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/lab/field/internal/program"
	"github.com/steady/steady/transport"
)

const (
	size      = 1 << 30
	cuts      = 10
	heapLimit = 32 << 20
)

func TestFigureTransfers(t *testing.T) {
	uploads := new(store)
	backend := httptest.NewServer(uploads)
	defer backend.Close()
	nginx := program.StartNginx(t, "", `sendfile on; client_max_body_size 0;
location /upload { proxy_pass `+backend.URL+`; proxy_http_version 1.1; proxy_request_buffering off; }`)
	path := filepath.Join(nginx.Root, "object")
	want := writeSparse(t, path)

	rows := [][]string{{"1 GiB", "Plain client", "steady", "Requests", "Peak heap"}}
	for _, c := range []struct {
		name     string
		requests int
		run      func(*http.Client) (hash string, requests int, err error)
	}{
		{"Download, cut ten times", cuts + 1, func(client *http.Client) (string, int, error) {
			url, connections := startCutter(t, strings.TrimPrefix(nginx.URL, "http://"))
			hash, err := download(t, client, url+"/object")
			return hash, int(connections.Load()), err
		}},
		{"File upload, refused twice", 3, func(client *http.Client) (string, int, error) {
			uploads.requests.Store(0)
			hash, err := upload(t, client, nginx.URL+"/upload", path)
			return hash, int(uploads.requests.Load()), err
		}},
	} {
		if _, _, err := c.run(&http.Client{Transport: transport.NewBase()}); err == nil {
			t.Fatalf("%s: a plain client succeeded, so the test shows nothing", c.name)
		}
		peak := watchHeap()
		hash, requests, err := c.run(&http.Client{Transport: steady.New(steady.Config{})})
		heap := peak()
		if err != nil || hash != want || requests != c.requests || heap >= heapLimit {
			t.Fatalf("%s: error %v, right hash %v, %d requests, %d bytes of heap", c.name, err, hash == want, requests, heap)
		}
		rows = append(rows, []string{c.name, "Fails", "Right SHA-256", strconv.Itoa(requests), fmt.Sprintf("%.1f MiB", float64(heap)/(1<<20))})
	}
	figure.Table(t, "transfers", rows)
}

// writeSparse makes a file that takes little disk, and returns its hash. Each mebibyte begins with its
// own offset, so bytes that are lost, repeated or moved change the hash.
func writeSparse(t *testing.T, path string) string {
	file, err := os.Create(path)
	must(t, err)
	defer func() { _ = file.Close() }()
	must(t, file.Truncate(size))
	for offset := int64(0); offset < size; offset += 1 << 20 {
		_, err := file.WriteAt(binary.BigEndian.AppendUint64(nil, ^uint64(offset)), offset)
		must(t, err)
	}
	hash, err := hashOf(file)
	must(t, err)
	return hash
}

func hashOf(r io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	return hex.EncodeToString(hash.Sum(nil)), err
}

func download(t *testing.T, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	return hashOf(resp.Body)
}

// upload returns the hash that the store took.
func upload(t *testing.T, client *http.Client, url, path string) (string, error) {
	file, err := os.Open(path)
	must(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, file)
	must(t, err)
	req.ContentLength = size
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d", resp.StatusCode)
	}
	hash, err := io.ReadAll(resp.Body)
	return string(hash), err
}

// store is behind nginx. It hangs up early in the first upload, which nginx answers with a 502 while
// the client is still sending, and refuses the second after its last byte.
type store struct{ requests atomic.Int32 }

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch s.requests.Add(1) {
	case 1:
		_, _ = io.CopyN(io.Discard, r.Body, size/8)
		panic(http.ErrAbortHandler)
	case 2:
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		hash, _ := hashOf(r.Body)
		_, _ = io.WriteString(w, hash)
	}
}

// startCutter relays TCP to target, and cuts each of its first connections part of the way through.
func startCutter(t *testing.T, target string) (url string, connections *atomic.Int32) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	connections = new(atomic.Int32)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			limit := int64(size)
			if connections.Add(1) <= cuts {
				limit = size / (cuts + 1)
			}
			go relay(t, client, target, limit)
		}
	}()
	return "http://" + listener.Addr().String(), connections
}

func relay(t *testing.T, client net.Conn, target string, limit int64) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	go func() { _, _ = io.Copy(server, client) }()
	_, _ = io.CopyN(client, server, limit)
}

// watchHeap samples the heap of the whole process until its result is called.
func watchHeap() (peak func() uint64) {
	runtime.GC()
	var (
		highest uint64
		wg      sync.WaitGroup
	)
	stop := make(chan struct{})
	wg.Go(func() {
		for tick := time.Tick(10 * time.Millisecond); ; {
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			highest = max(highest, stats.HeapInuse)
			select {
			case <-tick:
			case <-stop:
				return
			}
		}
	})
	return func() uint64 {
		close(stop)
		wg.Wait()
		return highest
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
