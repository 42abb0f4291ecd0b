package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
)

// The chart is two plots side by side, under a legend. Sizes are in pixels.
const (
	width, height         = 860, 400
	plotWidth, plotHeight = 350, 270
	plotTop               = 76
)

// The chart has no background, and one grey for text that shows on any page: an image
// cannot know the theme of the page that it is on.
const chartHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#747d88">
<title>Latency against messages a second, for each persistence mode</title>
`

// axis is a logarithmic scale, from values to pixels.
type axis struct{ least, most, from, to float64 }

func (a axis) at(value float64) float64 {
	return a.from + (a.to-a.from)*math.Log(max(value, a.least)/a.least)/math.Log(a.most/a.least)
}

type chart struct {
	strings.Builder
	curves []curve
	rates  []float64
}

func drawTo(path string, curves []curve) error {
	svg, err := draw(curves)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(svg), 0o644)
}

// draw plots the median round at each rate that a mode kept up with.
func draw(curves []curve) (string, error) {
	var c chart
	var latencies []float64
	for _, line := range curves {
		line.points = slices.DeleteFunc(slices.Clone(line.points), func(p point) bool { return !p.keptUp() })
		for _, p := range line.points {
			c.rates = append(c.rates, float64(p.rate))
			latencies = append(latencies, max(p.rounds(p50).Median(), 1), p.rounds(p99).Median())
		}
		c.curves = append(c.curves, line)
	}
	if len(latencies) == 0 {
		return "", errors.New("no mode kept up with any rate, so there is nothing to draw; use lower -rates")
	}
	c.rates = slices.Compact(slices.Sorted(slices.Values(c.rates)))
	decade := func(us float64) float64 { return math.Pow(10, math.Floor(math.Log10(us))) }
	y := axis{decade(slices.Min(latencies)), 10 * decade(slices.Max(latencies)), plotTop + plotHeight, plotTop}

	fmt.Fprintf(&c, chartHead, width, height)
	for i, line := range c.curves {
		x := float64(64 + 170*i)
		c.stroke(line.mode, fmt.Sprintf("%g,20 %g,20", x, x+34))
		c.text(x+42, 24, "start", line.label)
	}
	c.plot("Median", 64, y, p50)
	c.plot("99th percentile", 64+width/2, y, p99)
	c.WriteString("</svg>\n")
	return c.String(), nil
}

func (c *chart) plot(title string, left float64, y axis, read func(*bench.Result) float64) {
	x := axis{c.rates[0] / 1.2, c.rates[len(c.rates)-1] * 1.2, left, left + plotWidth}
	fmt.Fprintf(c, `<text x="%g" y="%d" font-size="15" font-weight="600">%s</text>`+"\n", left, plotTop-14, title)
	for us := y.least; us <= y.most; us *= 10 {
		c.rule(x.from, y.at(us), x.to, y.at(us))
		c.text(left-8, y.at(us)+4, "end", strings.NewReplacer(".00 ", " ", ".0 ", " ").Replace(bench.Micros(us)))
	}
	for _, rate := range c.rates {
		c.rule(x.at(rate), y.from, x.at(rate), y.from+5)
		c.text(x.at(rate), y.from+20, "middle", fmt.Sprintf("%gk", rate/1000))
	}
	c.text(left+plotWidth/2, y.from+42, "middle", "messages a second")

	for _, line := range c.curves {
		var corners []string
		for _, p := range line.points {
			px, py := x.at(float64(p.rate)), y.at(p.rounds(read).Median())
			corners = append(corners, fmt.Sprintf("%.1f,%.1f", px, py))
			fmt.Fprintf(c, `<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`+"\n", px, py, line.colour)
		}
		c.stroke(line.mode, strings.Join(corners, " "))
	}
}

func (c *chart) text(x, y float64, anchor, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, text)
}

func (c *chart) rule(x1, y1, x2, y2 float64) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fL%.1f %.1f" stroke="#747d88" stroke-opacity="0.35"/>`+"\n", x1, y1, x2, y2)
}

func (c *chart) stroke(m mode, corners string) {
	fmt.Fprintf(c, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`+"\n", corners, m.colour, m.dashes)
}
