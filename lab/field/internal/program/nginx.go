package program

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Nginx is one nginx process, with no workers beside it.
type Nginx struct {
	*Process
	URL string
	// Root is the directory that it serves. It starts empty.
	Root string
}

// StartNginx runs nginx with directives for its http block and for its one server block.
func StartNginx(t testing.TB, inHTTP, inServer string) *Nginx {
	t.Helper()
	dir, addr := t.TempDir(), loopback(FreePort(t))
	root := filepath.Join(dir, "root")
	must(t, os.Mkdir(root, 0o700))
	config := write(t, dir, "nginx.conf", fmt.Sprintf(`daemon off; master_process off; pid nginx.pid;
error_log stderr;
events { worker_connections 4096; }
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
  %s
  server {
    listen %s;
    root root;
    %s
  }
}
`, inHTTP, addr, inServer))
	return &Nginx{run(t, dir, listens(addr), "nginx", "-p", dir, "-c", config, "-e", "stderr"), "http://" + addr, root}
}
