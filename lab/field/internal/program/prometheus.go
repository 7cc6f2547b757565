package program

import (
	"net/http"
	"testing"
)

// Prometheus is a server that scrapes nothing.
type Prometheus struct {
	*Process
	URL string
}

// StartPrometheus runs one with an empty database.
func StartPrometheus(t testing.TB) *Prometheus {
	t.Helper()
	dir, addr := t.TempDir(), loopback(FreePort(t))
	url := "http://" + addr
	return &Prometheus{run(t, dir, answers(&http.Transport{}, url+"/-/ready", http.Header{}), "prometheus",
		"--config.file="+write(t, dir, "prometheus.yml", ""), "--storage.tsdb.path=data", "--web.listen-address="+addr), url}
}
