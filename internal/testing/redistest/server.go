// Package redistest runs real Redis servers on loopback, for tests and examples.
package redistest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// Persistent are the arguments with which a server keeps every write that it has acknowledged.
var Persistent = []string{"--appendonly", "yes", "--appendfsync", "always"}

// ErrNotInstalled says how to get redis-server.
var ErrNotInstalled = errors.New("redis-server is not on the PATH: install it with `apt-get install redis-server` or `brew install redis`")

const (
	startTimeout = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// readyLine is what a server or a sentinel logs once it listens.
var readyLine = regexp.MustCompile(`Ready to accept connections|\+monitor master`)

// Server is one redis-server process. Its methods are not for concurrent use.
type Server struct {
	Addr string

	busPort string
	dir     string
	args    []string
	process *os.Process
	exited  chan struct{}
}

// Launch starts a server on a free port, with its files in dir. The caller must Kill it.
func Launch(dir string, args ...string) (*Server, error) {
	if _, err := exec.LookPath("redis-server"); err != nil {
		return nil, ErrNotInstalled
	}
	var err error
	for range 5 { // another process may take a port before Redis binds it
		s := &Server{dir: dir}
		if err = s.configure(args); err != nil {
			return nil, err
		}
		if err = s.start(); err == nil {
			return s, nil
		}
	}
	return nil, err
}

func (s *Server) configure(args []string) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	s.Addr = net.JoinHostPort("127.0.0.1", port)
	s.args = slices.Concat(args, []string{"--bind", "127.0.0.1", "--port", port, "--dir", s.dir, "--save", ""})
	if slices.Contains(args, "--cluster-enabled") {
		s.busPort, err = freePort()
		s.args = append(s.args, "--cluster-port", s.busPort)
	}
	return err
}

func freePort() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port), l.Close()
}

// start goes by the server's log, since whatever answers on the port might be another program.
func (s *Server) start() error {
	log, err := os.Create(filepath.Join(s.dir, "redis.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command("redis-server", s.args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()
	for giveUp := time.After(startTimeout); ; {
		select {
		case <-time.After(pollInterval):
			if text, _ := os.ReadFile(log.Name()); readyLine.Match(text) {
				return nil
			}
			continue
		case <-exited:
		case <-giveUp:
		}
		s.Kill()
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("redis-server did not start:\n%s", text)
	}
}

// Kill ends the process as a crash would, and waits until it has gone. It may be called again.
func (s *Server) Kill() {
	_ = s.process.Kill()
	<-s.exited
}
