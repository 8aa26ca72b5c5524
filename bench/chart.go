package main

import (
	"bytes"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// charts is what a run has to draw.
type charts struct {
	panels   []panel
	overload *loadChart // nil unless its row ran
}

const overloadFile = "overload.svg"

// write puts the panels at path, and the chart of overload beside it. It leaves alone the file of
// a chart whose rows did not run.
func (c *charts) write(path string) error {
	if c.overload != nil {
		if err := os.WriteFile(filepath.Join(filepath.Dir(path), overloadFile), c.overload.draw(), 0o644); err != nil {
			return err
		}
	}
	if len(c.panels) == 0 {
		return nil
	}
	return os.WriteFile(path, drawChart(c.panels), 0o644)
}

// A panel is one comparison in the chart, on its own linear scale from zero.
type panel struct {
	section, title string
	metric         metric
	bars           []bar
}

type bar struct {
	name  string
	value float64
}

const columns, columnWidth, lineHeight = 2, 440, 19

// drawChart sets the panels of each section side by side, under its name.
func drawChart(panels []panel) []byte {
	var sections []string
	bySection := make(map[string][]panel)
	for _, p := range panels {
		if bySection[p.section] == nil {
			sections = append(sections, p.section)
		}
		bySection[p.section] = append(bySection[p.section], p)
	}
	var body bytes.Buffer
	y := 0
	for _, section := range sections {
		y += 32
		fmt.Fprintf(&body, `<text x="12" y="%d" font-size="16" font-weight="bold">%s</text>`, y, html.EscapeString(section))
		fmt.Fprintf(&body, `<path d="M12 %dH%d" stroke="#cbd2d9"/>`+"\n", y+7, columns*columnWidth-12)
		for abreast := range slices.Chunk(bySection[section], columns) {
			top := y + 28
			for column, p := range abreast {
				y = max(y, p.draw(&body, column*columnWidth, top))
			}
		}
	}
	return svgDocument(columns*columnWidth, y+lineHeight, &body)
}

func svgDocument(width, height int, body *bytes.Buffer) []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, height, body)
}

// draw returns the y of the panel's last line.
func (p panel) draw(svg *bytes.Buffer, x, y int) int {
	const labelWidth, longest = 130, 245
	better := "higher"
	if p.metric.lower {
		better = "lower"
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`, x+12, y, html.EscapeString(strings.ToUpper(p.title[:1])+p.title[1:]))
	y += 15
	fmt.Fprintf(svg, `<text x="%d" y="%d" fill="#616e7c">%s, %s is better</text>`+"\n", x+12, y, html.EscapeString(p.metric.name), better)
	most := 0.0
	for _, b := range p.bars {
		most = max(most, b.value)
	}
	left := x + labelWidth
	for _, b := range p.bars {
		colour := "#9aa5b1"
		if b.name == ours.name {
			colour = "#c0392b"
		} else if strings.HasPrefix(b.name, "floor") {
			colour = "#dde2e7"
		}
		y += lineHeight
		length := max(b.value/most*longest, 1)
		fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, html.EscapeString(b.name))
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, left, y-11, length, colour)
		fmt.Fprintf(svg, `<text x="%.1f" y="%d">%s</text>`+"\n", float64(left)+length+6, y, figure(b.value))
	}
	return y
}
