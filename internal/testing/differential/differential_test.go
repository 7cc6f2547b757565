package differential

import (
	"flag"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/figure"
)

var (
	seeds = flag.Uint64("seeds", 0, "how many scenarios TestSweep plays")
	from  = flag.Uint64("from", 1000, "the first seed of TestSweep")
)

// The most calls a second of one group.
const (
	quickRate = 10
	sweepRate = 100
)

// mostWorse is the share of a sweep's scenarios in which steady may be worse than a plain client.
const mostWorse = 0.02

func TestNoWorseThanAPlainClient(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := draw(seed, quickRate)
			if _, worst := s.compare(t, defaultStack); worst.isWorse() {
				t.Errorf("steady completed %v\n%v", worst, s)
			}
		})
	}
}

func TestABreakerThatBlamesTheWholeHostIsCaught(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	blunt := func(s *server) http.RoundTripper {
		return breaker.New(breaker.Config{ConsecutiveFailures: 5, OpenFor: 10 * time.Second}).Wrap(s)
	}
	for seed := range uint64(30) {
		if all, worst := draw(seed, quickRate).compare(t, blunt); worst.isWorse() && worst != all {
			return
		}
	}
	t.Error("no scenario has a healthy group that suffers from it")
}

type sweep struct {
	scenarios, worse int
	worseIfTrue      int // those that are also worse if the server states its waits truly
	all, worst       comparison
	worstSeed        uint64
}

func runSweep(t *testing.T, first, scenarios uint64) (r sweep) {
	for seed := first; seed < first+scenarios; seed++ {
		s := draw(seed, sweepRate)
		all, worst := s.compare(t, defaultStack)
		r.scenarios++
		r.all.ours += all.ours
		r.all.plain += all.plain
		if worst.isWorse() {
			r.worse++
			if s.overstates() {
				s.trueWaits = true
				_, worst = s.compare(t, defaultStack)
			}
		}
		if worst.isWorse() {
			r.worseIfTrue++
			t.Logf("steady completed %v\n%v", worst, s)
		}
		if worst.ratio() < r.worst.ratio() {
			r.worst, r.worstSeed = worst, seed
		}
	}
	t.Logf("worse in %d of %d scenarios, and in %d if stated waits are true", r.worse, r.scenarios, r.worseIfTrue)
	return r
}

// TestSweep describes each scenario in which steady is worse. make sweep runs it.
func TestSweep(t *testing.T) {
	if *seeds == 0 {
		t.Skip("a long search: run it with make sweep")
	}
	if r := runSweep(t, *from, *seeds); float64(r.worseIfTrue) > mostWorse*float64(r.scenarios) {
		t.Errorf("want at most %g%%", 100*mostWorse)
	}
}

// The seeds of the figure are kept apart from those of the other tests, so that no fix is fitted to them.
func TestFigureAgainstAPlainClient(t *testing.T) {
	figure.SkipUnlessWanted(t)
	r := runSweep(t, 3_000_000, 4000)
	share := func(n int) string { return fmt.Sprintf("%d (%.1f%%)", n, 100*float64(n)/float64(r.scenarios)) }
	figure.Table(t, "differential", [][]string{
		{"Scenarios", "More than 10% worse", "The same, if no stated wait outlasts its trouble", "Calls completed, as a share of a plain client's", "Worst case, with true waits"},
		{
			strconv.Itoa(r.scenarios),
			share(r.worse),
			share(r.worseIfTrue),
			fmt.Sprintf("%.0f%%", 100*float64(r.all.ours)/float64(r.all.plain)),
			fmt.Sprintf("Seed %d: %v", r.worstSeed, r.worst),
		},
	})
	if float64(r.worse) > mostWorse*float64(r.scenarios) {
		t.Errorf("want at most %g%%", 100*mostWorse)
	}
}
