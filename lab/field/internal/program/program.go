// Package program runs real servers on loopback until a test ends. A test whose program is not on
// the PATH is skipped, or fails if STEADY_REQUIRE_PROGRAMS is 1.
package program

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	pollInterval = 25 * time.Millisecond
	logTail      = 4 << 10
)

// Process is one running program. Its methods are not for concurrent use.
type Process struct {
	path   string
	args   []string
	dir    string
	ready  func(context.Context) error
	cmd    *exec.Cmd
	exited chan struct{}
}

// run starts a program in dir, and waits until ready returns nil.
func run(t testing.TB, dir string, ready func(context.Context) error, name string, args ...string) *Process {
	t.Helper()
	p := &Process{path: find(t, name), args: args, dir: dir, ready: ready}
	t.Cleanup(p.Kill)
	must(t, p.Start())
	return p
}

func find(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("STEADY_REQUIRE_PROGRAMS") != "1" {
		t.Skipf("%s is not on the PATH: .ci/run shows how to install it", name)
	}
	must(t, err)
	return path
}

// Start runs the program after a Kill, with the same ports and files, and waits until it serves.
func (p *Process) Start() error {
	log, err := os.Create(filepath.Join(p.dir, "output.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd, exited := exec.Command(p.path, p.args...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.dir, log, log, dieWithParent()
	cmd.Env = []string{"HOME=" + p.dir, "TMPDIR=" + p.dir} // none of the user's proxies, credentials or config files
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	go func() {
		_ = cmd.Wait()
		cancel()
		close(exited)
	}()
	for err = p.ready(ctx); err != nil; err = p.ready(ctx) {
		if ctx.Err() != nil {
			p.Kill()
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("%s did not start: %w\n%s", p.path, err, text[max(0, len(text)-logTail):])
		}
		time.Sleep(pollInterval)
	}
	return nil
}

// Kill ends the process as a crash would, and waits until it has gone. It may be called again.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// answers returns a readiness check that wants a 200 from url.
func answers(base *http.Transport, url string, header http.Header) func(context.Context) error {
	base.DisableKeepAlives = true
	client := &http.Client{Transport: base, Timeout: 10 * time.Second}
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		req.Header = header
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return errors.New(resp.Status)
		}
		return nil
	}
}

// listens returns a readiness check that wants a connection to addr.
func listens(addr string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

func write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
