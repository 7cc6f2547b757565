package main

import (
	"bytes"
	"fmt"
	"math"
)

// The picture's measures, in pixels. The panels stand side by side and share their scales.
const (
	plotWidth, plotHeight   = 900, 340
	panelWidth, panelHeight = 248, 190
	panelLeft, panelGap     = 56, 38
	panelBottom             = 296
)

// The picture brings its own background, so it reads on any page. Its colours stay apart for
// colour-blind readers.
const style = `<style>
text{font:13px sans-serif;fill:#57606a}.strong{font-size:15px;font-weight:bold;fill:#1f2328}
.card{fill:#fff;stroke:#d0d7de}.grid{stroke:#e4e8ec;stroke-width:1}
polyline{fill:none;stroke-width:2.5;stroke-linejoin:round}
.offered{stroke:#c3cad2;stroke-width:7}.admitted{stroke:#0072b2}.refused{stroke:#d55e00}
.quota{stroke:#1f2328;stroke-width:1;stroke-dasharray:4 4}
@media (prefers-color-scheme:dark){
text{fill:#a5aeb8}.strong{fill:#f0f6fc}.card{fill:#0d1117;stroke:#3d444d}.grid{stroke:#262c36}
.offered{stroke:#4d5661}.admitted{stroke:#56b4e9}.refused{stroke:#f0883e}.quota{stroke:#f0f6fc}}
</style>`

// series is one line of each panel.
type series struct {
	class, label string
	total        func(sample) int
}

var lines = []series{
	{"offered", "orders offered", func(s sample) int { return s.offered }},
	{"admitted", "requests admitted", func(s sample) int { return s.admitted }},
	{"refused", "refused with 429", func(s sample) int { return s.refused }},
}

type point struct{ x, y float64 }

// rates turns totals into a rate at the middle of each interval.
func (l series) rates(samples []sample) (points []point) {
	for i, to := range samples[1:] {
		from := samples[i]
		points = append(points, point{(from.at + to.at).Seconds() / 2, float64(l.total(to)-l.total(from)) / (to.at - from.at).Seconds()})
	}
	return points
}

// canvas is an SVG being written, and the largest time and rate that its panels show.
type canvas struct {
	bytes.Buffer
	most point
}

func plot(s sale, shops []*shop) []byte {
	c := &canvas{most: point{s.length.Seconds(), s.quota}}
	for _, shop := range shops {
		for _, line := range lines {
			for _, p := range line.rates(shop.samples) {
				c.most = point{max(c.most.x, p.x), max(c.most.y, p.y)}
			}
		}
	}
	c.most.y = math.Ceil(c.most.y/tickStep(c.most.y)) * tickStep(c.most.y)

	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n", plotWidth, plotHeight)
	fmt.Fprintf(c, "<title>Calls offered, admitted and refused each second, for three clients in a ninefold spike</title>\n%s\n", style)
	fmt.Fprintf(c, `<rect class="card" x="0.5" y="0.5" width="%d" height="%d" rx="8"/>`+"\n", plotWidth-1, plotHeight-1)
	c.legend()
	for i, shop := range shops {
		c.panel(panelLeft+float64(i)*(panelWidth+panelGap), shop, s.quota)
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *canvas) legend() {
	c.text("strong", "start", point{16, 30}, "Calls a second")
	for i, line := range append(lines[:len(lines):len(lines)], series{class: "quota", label: "quota"}) {
		x := 284 + 172*float64(i)
		c.line(line.class, point{x, 25}, point{x + 24, 25})
		c.text("", "start", point{x + 31, 30}, line.label)
	}
}

func (c *canvas) panel(left float64, shop *shop, quota float64) {
	place := func(p point) point {
		return point{left + p.x/c.most.x*panelWidth, panelBottom - p.y/c.most.y*panelHeight}
	}
	ledger := shop.provider.Ledger()
	c.text("strong", "start", point{left, 70}, shop.name)
	c.text("", "start", point{left, 90}, fmt.Sprintf("%.1f%% succeeded, %d refused", 100*shop.successRate(), ledger.Throttled))

	for rate := 0.0; rate <= c.most.y; rate += tickStep(c.most.y) {
		start := place(point{0, rate})
		c.line("grid", start, place(point{c.most.x, rate}))
		if left == panelLeft {
			c.text("", "end", point{left - 8, start.y + 4}, fmt.Sprintf("%.6g", rate))
		}
	}
	for at := 0.0; at <= c.most.x; at += tickStep(c.most.x) {
		c.text("", "middle", point{place(point{at, 0}).x, panelBottom + 22}, fmt.Sprintf("%.4gs", at))
	}
	for _, line := range lines {
		points := line.rates(shop.samples)
		for i, p := range points {
			points[i] = place(p)
		}
		c.line(line.class, points...)
	}
	c.line("quota", place(point{0, quota}), place(point{c.most.x, quota}))
}

// tickStep is a round step that divides an axis into at most six parts.
func tickStep(most float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(most/6)))
	for _, multiple := range []float64{1, 2, 5} {
		if most <= 6*multiple*unit {
			return multiple * unit
		}
	}
	return 10 * unit
}

func (c *canvas) line(class string, points ...point) {
	fmt.Fprintf(c, `<polyline class="%s" points="`, class)
	for _, p := range points {
		fmt.Fprintf(c, "%.1f,%.1f ", p.x, p.y)
	}
	c.WriteString("\"/>\n")
}

func (c *canvas) text(class, anchor string, at point, text string) {
	fmt.Fprintf(c, `<text class="%s" text-anchor="%s" x="%.0f" y="%.0f">%s</text>`+"\n", class, anchor, at.x, at.y, text)
}
