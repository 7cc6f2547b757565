package main

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestOnlyTheFleetOnRedisHasNoDuplicates(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), options{processes: 3, orders: 20, rate: 200}, &out)
	if errors.Is(err, errNoRedis) && os.Getenv("STEADY_REQUIRE_REDIS") != "1" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`each alone +20 +40 .*\n *on Redis +20 +0 `).MatchString(out.String()) {
		t.Errorf("the ledger is:\n%s", &out)
	}
}

func TestSaysHowToGetRedis(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if err := run(t.Context(), options{processes: 1, orders: 1, rate: 1}, io.Discard); !errors.Is(err, errNoRedis) {
		t.Errorf("error = %v", err)
	}
}
