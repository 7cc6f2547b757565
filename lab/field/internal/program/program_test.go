package program

import (
	"io"
	"net/http"
	"testing"
)

func TestAKilledProgramComesBackOnItsPortWithItsFiles(t *testing.T) {
	nginx := StartNginx(t, "", "")
	write(t, nginx.Root, "greeting", "hello")
	nginx.Kill()
	if _, err := http.Get(nginx.URL); err == nil {
		t.Fatal("nginx answers after a Kill")
	}
	must(t, nginx.Start())
	resp, err := http.Get(nginx.URL + "/greeting")
	must(t, err)
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "hello" {
		t.Errorf("got %q, %v", body, err)
	}
}
