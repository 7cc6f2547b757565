package redistest

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Start runs a server until the test ends. Without redis-server it skips the test, or fails it if
// STEADY_REQUIRE_REDIS is 1.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s, err := Launch(t.TempDir(), args...)
	if errors.Is(err, ErrNotInstalled) && os.Getenv("STEADY_REQUIRE_REDIS") != "1" {
		t.Skip(err)
	}
	must(t, err)
	t.Cleanup(s.Kill)
	return s
}

// Client returns a client with go-redis's defaults, which is closed when the test ends.
func (s *Server) Client(t testing.TB) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Pause freezes the process. Connections stay open, and what is sent meanwhile runs after Resume.
// On a system that cannot do that, it skips the test.
func (s *Server) Pause(t testing.TB) {
	t.Helper()
	s.signal(t, stopSignal)
}

// Resume ends a Pause.
func (s *Server) Resume(t testing.TB) {
	t.Helper()
	s.signal(t, continueSignal)
}

func (s *Server) signal(t testing.TB, signal os.Signal) {
	t.Helper()
	if signal == nil {
		t.Skip("this system cannot pause a process")
	}
	must(t, s.process.Signal(signal))
}

// Restart kills the server, if it is running, and starts it on the same port. Its data survives only
// if it was started with [Persistent].
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Kill()
	await(t, s.start) // an outgoing connection may hold the port for a moment
}

// StartCluster runs three masters until the test ends, and returns a client of them. It needs Redis 7.
func StartCluster(t testing.TB) *redis.ClusterClient {
	t.Helper()
	cluster, _ := StartClusterNodes(t)
	return cluster
}

// StartClusterNodes is [StartCluster], and also returns the masters.
func StartClusterNodes(t testing.TB) (cluster *redis.ClusterClient, servers []*Server) {
	t.Helper()
	const nodes, slots = 3, 16384
	var (
		addrs   []string
		clients []*redis.Client
	)
	for i := range nodes {
		s := Start(t, "--cluster-enabled", "yes")
		client := s.Client(t)
		must(t, client.ClusterAddSlotsRange(t.Context(), i*slots/nodes, (i+1)*slots/nodes-1).Err())
		host, port, _ := net.SplitHostPort(s.Addr)
		for _, earlier := range clients {
			must(t, earlier.Do(t.Context(), "cluster", "meet", host, port, s.busPort).Err())
		}
		addrs, clients, servers = append(addrs, s.Addr), append(clients, client), append(servers, s)
	}
	for _, client := range clients {
		await(t, func() error {
			info, err := client.ClusterInfo(t.Context()).Result()
			if err == nil && !strings.Contains(info, "cluster_state:ok") {
				return errors.New("the cluster did not form:\n" + info)
			}
			return err
		})
	}
	cluster = redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	t.Cleanup(func() { _ = cluster.Close() })
	return cluster, servers
}

func await(t testing.TB, try func() error) {
	t.Helper()
	err := try()
	for giveUp := time.Now().Add(startTimeout); err != nil && time.Now().Before(giveUp); err = try() {
		time.Sleep(5 * pollInterval)
	}
	must(t, err)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
