package quotasim

import (
	"fmt"
	"slices"
	"testing"

	"github.com/steady/steady/internal/testing/figure"
)

func TestFigureAdaptive(t *testing.T) {
	figure.SkipUnlessWanted(t)
	const firstSeed, worlds = 1001, 15 // seeds that sweeps leave alone
	rows := [][]string{{"Load", "The limit is", "Goodput, median", "Worst", "Refused, median", "Worst", "Fairness, median", "Worst", "CI's bars"}}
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
		rows = append(rows, append(row, k.bars()))
	}
	figure.Table(t, "adaptive", rows)
}

func (k *kind) bars() string {
	bars := fmt.Sprintf("%.3g%% / %.3g%%", 100*k.goodput, 100*k.refused)
	if k.fairness > 0 {
		bars += fmt.Sprintf(" / %g", k.fairness)
	}
	return bars
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
