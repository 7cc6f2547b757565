package breaker

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
)

func TestGroupsAreBoundedAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Config{})
		server := kit.Play()
		rt := b.Wrap(server)
		fail := func(host, path int) {
			server.Then(kit.Answer(500, ""), kit.Answer(200, ""))
			kit.Get(t.Context(), rt, fmt.Sprintf("http://h%d.test/%d", host, path))
			kit.Get(t.Context(), rt, fmt.Sprintf("http://h%d.test/0", host))
		}
		for path := range 1000 {
			fail(0, path)
		}
		if b.groups != maxGroups {
			t.Errorf("one host has %d groups, want %d", b.groups, maxGroups)
		}
		for host := range 3000 {
			fail(host, 1)
		}
		if b.groups != maxAllGroups {
			t.Errorf("all hosts have %d groups, want %d", b.groups, maxAllGroups)
		}
		time.Sleep(forgetAfter + time.Second)
		kit.Get(t.Context(), rt, "http://h0.test/")
		if b.groups != 0 || len(b.troubled) != 0 {
			t.Errorf("%d groups of %d hosts are left", b.groups, len(b.troubled))
		}
	})
}

func TestHowLongAStreakMustBe(t *testing.T) {
	for usual, want := range map[int]int{0: 20, 1: 23, 4: 71, 9: 151, 100: 512} {
		var s streak
		number := int64(0)
		for range 100 {
			for range usual {
				number++
				s.fail(time.Time{}, &observation{number: number})
			}
			number++
			s.succeed(number)
		}
		if got := s.enough(); got != want {
			t.Errorf("with %d failures to each success: %d, want %d", usual, got, want)
		}
	}
}
