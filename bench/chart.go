package main

import (
	"bytes"
	"fmt"
	"html"
)

// A panel is one comparison in the chart, on its own linear scale from zero.
type panel struct {
	title string
	lower bool // is better
	bars  []bar
}

type bar struct {
	name  string
	value float64
}

func drawChart(panels []panel) []byte {
	const width, left, longest, line = 720, 150, 480, 22
	var body bytes.Buffer
	y := 0
	for _, p := range panels {
		better := "higher"
		if p.lower {
			better = "lower"
		}
		y += line + 10
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s (%s is better)</text>`+"\n", y, html.EscapeString(p.title), better)
		most := 0.0
		for _, b := range p.bars {
			most = max(most, b.value)
		}
		for i, b := range p.bars {
			colour := "#9aa5b1"
			if i == 0 {
				colour = "#c0392b"
			}
			y += line
			length := max(b.value/most*longest, 1)
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, html.EscapeString(b.name))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y-13, length, colour)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", left+length+6, y, figure(b.value))
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, y+line, &body)
}
