package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"time"
)

// A loadChart is useful work against offered load.
type loadChart struct {
	work, deadline time.Duration
	capacity       float64   // sections a second that the key can serve
	loads          []float64 // as multiples of that, rising
	curves         []curve
}

type curve struct {
	name   string
	values []float64 // one for each load
}

func (c *loadChart) ideal(load float64) float64 { return min(load, 1) * c.capacity }

// The edges of the plot.
const plotLeft, plotRight, plotTop, plotBottom = 60, 560, 76, 316

// x is logarithmic, or the loads around the key's capacity would crowd into a corner.
func (c *loadChart) x(load float64) float64 {
	least, most := c.loads[0], c.loads[len(c.loads)-1]
	return plotLeft + (plotRight-plotLeft)*math.Log(load/least)/math.Log(most/least)
}

func (c *loadChart) y(rate float64) float64 {
	return plotBottom - (plotBottom-plotTop)*rate/c.capacity
}

func (c *loadChart) draw() []byte {
	var body bytes.Buffer
	fmt.Fprintln(&body, `<text x="12" y="26" font-size="16" font-weight="bold">Useful work against offered load</text>`)
	fmt.Fprintf(&body, `<text x="12" y="46" fill="#616e7c">Sections a second that end in time, higher is better. One key, %g ms of work, a deadline of %g ms.</text>`+"\n",
		millis(c.work), millis(c.deadline))
	c.drawAxes(&body)

	// Between two loads the ideal is no straight line, but it is drawn as the measured ones are.
	ideal := curve{name: "ideal"}
	for _, load := range c.loads {
		ideal.values = append(ideal.values, c.ideal(load))
	}
	c.drawCurve(&body, ideal, 0, "#1f2933", "2 4")
	for i, curve := range c.curves {
		colour, dashes := "#7b8794", "none"
		switch {
		case curve.name == ours.name:
			colour = "#c0392b"
		case i == len(c.curves)-1:
			colour, dashes = "#3e7cb1", "7 4"
		}
		c.drawCurve(&body, curve, i+1, colour, dashes)
	}
	return svgDocument(plotRight+190, plotBottom+56, &body)
}

func (c *loadChart) drawAxes(svg *bytes.Buffer) {
	const steps = 5
	for i := range steps + 1 {
		rate := c.capacity * float64(i) / steps
		fmt.Fprintf(svg, `<path d="M%d %.1fH%d" stroke="#e4e7eb"/>`, plotLeft, c.y(rate), plotRight)
		fmt.Fprintf(svg, `<text x="%d" y="%.1f" text-anchor="end">%s</text>`+"\n", plotLeft-10, c.y(rate)+4, figure(rate))
	}
	for _, load := range c.loads {
		fmt.Fprintf(svg, `<text x="%.1f" y="%d" text-anchor="middle">%g×</text>`+"\n", c.x(load), plotBottom+20, load)
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="middle" fill="#616e7c">Offered load, in multiples of the %s a second that the key can serve (log scale)</text>`+"\n",
		(plotLeft+plotRight)/2, plotBottom+42, figure(c.capacity))
}

// drawCurve also gives the curve its place in the legend. Labels at the ends of lines would collide.
func (c *loadChart) drawCurve(svg *bytes.Buffer, line curve, place int, colour, dashes string) {
	var points bytes.Buffer
	for i, value := range line.values {
		x, y := c.x(c.loads[i]), c.y(value)
		fmt.Fprintf(&points, "%.1f,%.1f ", x, y)
		if place > 0 { // the ideal is not measured
			fmt.Fprintf(svg, `<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"/>`, x, y, colour)
		}
	}
	stroke := fmt.Sprintf(`fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"`, colour, dashes)
	fmt.Fprintf(svg, `<polyline points="%s" %s/>`+"\n", &points, stroke)
	y := plotTop + place*lineHeight
	fmt.Fprintf(svg, `<path d="M%d %dh28" %s/>`, plotRight+26, y, stroke)
	fmt.Fprintf(svg, `<text x="%d" y="%d">%s</text>`+"\n", plotRight+62, y+4, html.EscapeString(line.name))
}
