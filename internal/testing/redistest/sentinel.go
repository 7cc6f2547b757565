package redistest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/redis/go-redis/v9"
)

// MasterName is what the sentinels of a [Failover] call its master.
const MasterName = "steady"

// Failover is a master, its replica, and three sentinels that promote the replica once the master has
// been silent for a second.
type Failover struct {
	Master, Replica *Server
	Sentinels       []*Server
}

// StartFailover runs a Failover until the test ends. It returns once any two sentinels could promote
// the replica. Every server gets args.
func StartFailover(t testing.TB, args ...string) *Failover {
	t.Helper()
	start := func(own ...string) *Server { return Start(t, append(own, args...)...) }
	f := &Failover{Master: start("--repl-diskless-sync-delay", "0")}
	host, port, _ := net.SplitHostPort(f.Master.Addr)
	f.Replica = start("--replicaof", host, port)
	master := f.Master.Client(t)
	await(t, func() error {
		if acknowledged, err := master.Wait(t.Context(), 1, pollInterval).Result(); acknowledged == 0 {
			return errors.Join(errors.New("the replica did not connect"), err)
		}
		return nil
	})
	config := fmt.Sprintf("sentinel monitor %[1]s %s %s 2\nsentinel down-after-milliseconds %[1]s 1000\nsentinel failover-timeout %[1]s 2000\n", MasterName, host, port)
	for range 3 {
		path := filepath.Join(t.TempDir(), "sentinel.conf")
		must(t, os.WriteFile(path, []byte(config), 0o600))
		f.Sentinels = append(f.Sentinels, start(path, "--sentinel"))
	}
	for _, s := range f.Sentinels {
		sentinel := redis.NewSentinelClient(&redis.Options{Addr: s.Addr})
		t.Cleanup(func() { _ = sentinel.Close() })
		await(t, func() error {
			state, err := sentinel.Master(t.Context(), MasterName).Result()
			if state["num-slaves"] != "1" || state["num-other-sentinels"] != "2" {
				return errors.Join(fmt.Errorf("the sentinels did not meet: %v", state), err)
			}
			return nil
		})
	}
	return f
}

// Client returns a failover client, which is closed when the test ends.
func (f *Failover) Client(t testing.TB, options redis.FailoverOptions) *redis.Client {
	options.MasterName = MasterName
	for _, s := range f.Sentinels {
		options.SentinelAddrs = append(options.SentinelAddrs, s.Addr)
	}
	client := redis.NewFailoverClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Followed returns the sentinel to which a client listens for news of the master.
func (f *Failover) Followed(t testing.TB) (followed *Server) {
	t.Helper()
	await(t, func() error {
		for _, s := range f.Sentinels {
			client := s.Client(t)
			list, _ := client.ClientList(t.Context()).Result()
			if subscriber.MatchString(list) {
				followed = s
				return nil
			}
		}
		return errors.New("no client listens to a sentinel")
	})
	return followed
}

// subscriber matches a line of CLIENT LIST for a client that has subscribed to a channel.
var subscriber = regexp.MustCompile(` sub=[1-9]`)
