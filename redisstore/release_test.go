package redisstore_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/redistest"
)

// release is the commit that wrote version 1 of the records.
const release = "40a1d6e"

// checkOutRelease returns a directory with the release's source and today's replica program. It gets
// today's dependencies, so that building it needs no network.
func checkOutRelease(t *testing.T) string {
	archive, err := exec.Command("git", "-C", "..", "archive", "--format=zip", release).Output()
	if err != nil {
		report := t.Skipf
		if os.Getenv("STEADY_REQUIRE_HISTORY") == "1" {
			report = t.Fatalf
		}
		report("this test needs git and the commit %s: use a clone with history, or run `git fetch --unshallow` (%v)", release, err)
	}
	source, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	err = errors.Join(os.CopyFS(dir, source), os.CopyFS(filepath.Join(dir, "replica"), os.DirFS("testdata/replica")))
	for _, name := range []string{"go.mod", "go.sum"} {
		text, readErr := os.ReadFile(filepath.Join("..", name))
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func buildReplica(t *testing.T, dir string) string {
	program := filepath.Join(t.TempDir(), "replica.exe")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, ".")
	build.Dir, build.Env = dir, append(os.Environ(), "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

// process is a running replica program.
type process struct {
	addr string
	kill func()
}

func startReplica(t *testing.T, program string, args ...string) process {
	cmd := exec.Command(program, args...)
	_, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	p := process{kill: sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })}
	t.Cleanup(p.kill)
	if _, err := fmt.Fscanln(out, &p.addr); err != nil {
		t.Fatal(err)
	}
	return p
}

// ask returns the status and body that the replica's call got, or its error.
func (p process) ask(path, id, account string) string {
	resp, err := http.Get("http://" + p.addr + path + "?id=" + id + "&account=" + account)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return string(text)
}

// scriptedShop ignores keys. The first request for an order fares as the start of its id says.
type scriptedShop struct {
	hanging  chan struct{}
	mu       sync.Mutex
	requests map[string]int
}

func (s *scriptedShop) count(id string, add int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[id] += add
	return s.requests[id]
}

func (s *scriptedShop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, _ := io.ReadAll(r.Body)
	switch fate, _, _ := strings.Cut(string(id), "-"); {
	case s.count(string(id), 1) > 1:
	case fate == "declined":
		w.WriteHeader(http.StatusPaymentRequired)
	case fate == "failed":
		w.WriteHeader(http.StatusBadGateway)
	case fate == "hanging":
		s.hanging <- struct{}{}
		<-r.Context().Done()
	}
	fmt.Fprint(w, string(id), " for ", r.Header.Get("Ocp-Apim-Subscription-Key"), r.Header.Get("Idempotency-Key"))
}

func TestTheReleaseAndThisCodeShareOneRedis(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	server := redistest.Start(t)
	programs := map[string]string{"old": buildReplica(t, filepath.Join(checkOutRelease(t), "replica")), "new": buildReplica(t, "testdata/replica")}
	shop := &scriptedShop{hanging: make(chan struct{}, 1), requests: map[string]int{}}
	shopServer := httptest.NewServer(shop)
	t.Cleanup(shopServer.Close)
	start := func(t *testing.T, version string) process {
		return startReplica(t, programs[version], server.Addr, shopServer.URL)
	}
	want := func(t *testing.T, got, part string) {
		t.Helper()
		if !strings.Contains(got, part) {
			t.Errorf("got %q, want %q", got, part)
		}
	}
	unknown := idem.ErrOutcomeUnknown.Error()

	for writes, reads := range map[string]string{"old": "new", "new": "old"} {
		t.Run(reads+" opens the records of "+writes, func(t *testing.T) {
			writer, reader := start(t, writes), start(t, reads)
			for _, fate := range []string{"answered", "declined", "failed"} {
				writer.ask("/order", fate+"-"+writes, "alice")
			}
			go writer.ask("/order", "hanging-"+writes, "alice")
			<-shop.hanging
			writer.kill()
			for fate, c := range map[string]struct {
				answer   string
				requests int
			}{"answered": {"200 answered", 1}, "declined": {"200 declined", 2}, "failed": {unknown, 1}, "hanging": {unknown, 1}} {
				want(t, reader.ask("/order", fate+"-"+writes, "alice"), c.answer)
				if got := shop.count(fate+"-"+writes, 0); got != c.requests {
					t.Errorf("the %s order was sent %d times, want %d", fate, got, c.requests)
				}
			}
		})
	}

	older, newer := start(t, "old"), start(t, "new")
	t.Run("orders that reach both at once are sent once", func(t *testing.T) {
		var callers sync.WaitGroup
		for i := range 100 {
			id := fmt.Sprint("order-", i)
			for _, p := range []process{older, newer} {
				callers.Go(func() {
					if want(t, p.ask("/order", id, "alice"), "200 "+id+" for alice"); shop.count(id, 0) != 1 {
						t.Errorf("%s was sent %d times", id, shop.count(id, 0))
					}
				})
			}
		}
		callers.Wait()
	})
	t.Run("a second account is sent by neither", func(t *testing.T) {
		want(t, newer.ask("/order", "shared", "alice"), "200 shared for alice")
		want(t, newer.ask("/order", "shared", "bob"), unknown)
		if older.ask("/order", "shared", "bob"); shop.count("shared", 0) != 1 {
			t.Error("the order was sent twice")
		}
	})
	t.Run("both derive the same key", func(t *testing.T) {
		was := older.ask("/keyed", "1", "")
		if is := newer.ask("/keyed", "1", ""); is != was || len(was) != len("200 1 for ")+36 {
			t.Errorf("the release got %q, and this code %q", was, is)
		}
	})
	t.Run("both draw on one bucket", func(t *testing.T) {
		for _, p := range []process{older, newer} {
			want(t, p.ask("/limited", "call", "alice"), "200 call")
		}
		for _, p := range []process{older, newer} {
			want(t, p.ask("/limited", "call", "alice"), "refused the call")
		}
	})
}
