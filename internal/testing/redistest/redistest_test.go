package redistest_test

import (
	"strconv"
	"testing"

	"github.com/steady/steady/internal/testing/redistest"
)

func TestRestartKeepsDataOnlyIfPersistent(t *testing.T) {
	for want, args := range map[string][]string{"kept": redistest.Persistent, "": nil} {
		server := redistest.Start(t, args...)
		if err := server.Client(t).Set(t.Context(), "k", "kept", 0).Err(); err != nil {
			t.Fatal(err)
		}
		server.Restart(t)
		if got := server.Client(t).Get(t.Context(), "k").Val(); got != want {
			t.Errorf("with %q the value is %q after a restart, want %q", args, got, want)
		}
	}
}

func TestClusterServesEverySlot(t *testing.T) {
	cluster := redistest.StartCluster(t)
	for i := range 30 {
		if err := cluster.Set(t.Context(), strconv.Itoa(i), i, 0).Err(); err != nil {
			t.Fatal(err)
		}
	}
	if slots := cluster.ClusterSlots(t.Context()).Val(); len(slots) != 3 {
		t.Errorf("slot ranges = %v, want three", slots)
	}
}
