package quotasim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/figure"
)

func TestFigureAdaptive(t *testing.T) {
	figure.SkipUnlessWanted(t)
	const firstSeed, worlds = 1001, 15 // seeds that sweeps leave alone
	rows := [][]string{{"Load", "The limit is", "Goodput, median", "Worst", "Refused, median", "Worst", "Fairness, median", "Worst"}}
	for _, k := range kinds {
		var goodput, refused, fairness []float64
		for i := range uint64(worlds) {
			o := k.draw(firstSeed+i, slowest, fastest).play(t)
			goodput, refused, fairness = append(goodput, o.goodput), append(refused, o.refused), append(fairness, o.fairness)
		}
		slices.Sort(goodput)
		slices.Sort(refused)
		slices.Sort(fairness)
		row := []string{k.title, "Not stated", percent(goodput[worlds/2]), percent(goodput[0]), percent(refused[worlds/2]), percent(refused[worlds-1]), "", ""}
		if k.stated {
			row[1] = "In headers"
		}
		if k.fairness > 0 {
			row[6], row[7] = fmt.Sprintf("%.2f", fairness[worlds/2]), fmt.Sprintf("%.2f", fairness[0])
		}
		rows = append(rows, row)
	}
	figure.Table(t, "adaptive", rows)
}

func TestFigureAdaptiveLatency(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"`MaxWait`", "Goodput", "Median successful call"}}
	for _, maxWait := range []time.Duration{2 * time.Minute, 5 * time.Second, time.Second, 100 * time.Millisecond} {
		w := &world{
			seed: 1, voice: bucketVoices[0], replicas: 1, trip: 0.01, work: 0.3, length: 180, deadline: 15,
			routes: []route{{name: "orders", plan: plan{rate: 50, span: 10}, offered: steadily(150)}},
		}
		w.config.Adaptive.MaxWait = maxWait
		o := w.play(t)
		rows = append(rows, []string{fmt.Sprintf("%g s", maxWait.Seconds()), percent(o.goodput), fmt.Sprintf("%.1f s", o.median)})
	}
	figure.Table(t, "adaptive-latency", rows)
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
