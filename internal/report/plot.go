package report

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// Panel is one GPU in a plot. Booked and Limit are 0 where there is none.
type Panel struct {
	UUID, Title   string
	Booked, Limit int64
	Unmeasured    bool
	Timeline      Timeline
}

const (
	plotWidth   = 880
	plotLeft    = 72
	plotRight   = plotWidth - 128
	panelHeight = 150
	lineHeight  = 17

	inkColour     = "#24292f"
	faintColour   = "#6e7781"
	heldColour    = "#0969da"
	bookedColour  = "#1a7f37"
	limitColour   = "#cf222e"
	findingColour = "#9a6700"
)

// drawing is an SVG in the making, from the top down.
type drawing struct {
	bytes.Buffer
	top    float64
	length time.Duration
}

// Plot draws a run as a self-contained SVG.
func Plot(r Report, panels []*Panel) []byte {
	d := &drawing{top: 28, length: max(seconds(r.RanSeconds), time.Millisecond)}
	d.text(16, d.top, `font-size="16" font-weight="600"`, voice.Clip(r.Name, 64))
	d.text(plotWidth-16, d.top, `text-anchor="end" fill="`+faintColour+`"`, fmt.Sprintf("ran %s, exit status %d", units.Duration(d.length), r.ExitCode))
	for _, panel := range panels {
		d.panel(panel, r.Findings)
	}
	for i, finding := range r.Findings {
		d.top += 8
		d.badge(26, d.top+lineHeight-4, i+1)
		for _, line := range voice.Wrap(voice.Printable(finding.Kind+": "+finding.Message), 120) {
			d.top += lineHeight
			d.text(42, d.top, "", line)
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%.0f" viewBox="0 0 %[1]d %.0[2]f" font-family="sans-serif" font-size="12" fill="%s" role="img">
<title>GPU memory of %s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, plotWidth, d.top+16, inkColour, xmlText(r.Name), d.Bytes())
}

func (d *drawing) panel(p *Panel, findings []Finding) {
	peak := p.Timeline.peak()
	title := fmt.Sprintf("%s, peak %s", p.Title, units.Bytes(peak))
	if p.Unmeasured {
		title = p.Title + ", unmeasured"
	}
	d.text(plotLeft, d.top+28, `font-weight="600"`, title)
	top := d.top + 48
	bottom := top + panelHeight
	d.top = bottom + 20

	// A whole card's booking would flatten a small job, so it is drawn only within reach.
	highest := max(peak, 256*units.MiB)
	for _, level := range []int64{p.Booked, p.Limit} {
		if level <= 8*peak || peak == 0 {
			highest = max(highest, level)
		}
	}
	step := int64(1) << int(math.Ceil(math.Log2(float64(highest)/5)))
	highest = (highest/step + 1) * step
	y := func(bytes int64) float64 { return bottom - panelHeight*float64(bytes)/float64(highest) }
	for level := int64(0); level <= highest; level += step {
		d.line(plotLeft, y(level), plotRight, y(level), `stroke="#e6e9ec"`)
		d.text(plotLeft-8, y(level)+4, `text-anchor="end" fill="`+faintColour+`"`, units.Bytes(level))
	}
	d.timeAxis(bottom)
	d.memory(p.Timeline.columns, y)

	labelY := top - 2*lineHeight
	level := func(name string, bytes int64, colour string) {
		if bytes == 0 {
			return
		}
		if bytes <= highest {
			d.line(plotLeft, y(bytes), plotRight, y(bytes), `stroke="`+colour+`" stroke-dasharray="6 4"`)
		} else {
			name = "↑ " + name
		}
		labelY = max(labelY+13, y(min(bytes, highest))+4)
		d.text(plotRight+8, labelY, `fill="`+colour+`"`, name+" "+units.Bytes(bytes))
	}
	level("limit", p.Limit, limitColour)
	level("booked", p.Booked, bookedColour)

	badgeX, badgeY := math.Inf(-1), top
	for i, finding := range findings {
		if finding.Device != nil && *finding.Device != p.UUID {
			continue
		}
		x := d.x(seconds(finding.AtSeconds))
		if badgeY += 18; math.Abs(x-badgeX) > 18 {
			badgeY = top - 4
		}
		badgeX = x
		d.line(x, badgeY+8, x, bottom, `stroke="`+findingColour+`" stroke-dasharray="2 2"`)
		d.badge(x, badgeY, i+1)
	}
}

// memory draws each column's most as a line, over a fill that is darker up to its least.
func (d *drawing) memory(columns []column, y func(int64) float64) {
	if len(columns) == 0 {
		return
	}
	outline := func(level func(column) int64) string {
		var points []string
		for i, c := range columns {
			if i > 0 && i+1 < len(columns) && level(columns[i-1]) == level(c) && level(columns[i+1]) == level(c) {
				continue
			}
			points = append(points, fmt.Sprintf("%.1f,%.1f", d.x((c.first+c.last)/2), y(level(c))))
		}
		return strings.Join(slices.Compact(points), " ")
	}
	most := outline(func(c column) int64 { return c.most })
	for _, points := range []string{most, outline(func(c column) int64 { return c.least })} {
		fmt.Fprintf(d, `<polygon points="%.1f,%.1f %s %.1f,%.1[2]f" fill="%[5]s" fill-opacity="0.12"/>`+"\n",
			d.x(columns[0].first), y(0), points, d.x(columns[len(columns)-1].last), heldColour)
	}
	fmt.Fprintf(d, `<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5" stroke-linejoin="round"/>`+"\n", most, heldColour)
}

func (d *drawing) timeAxis(y float64) {
	const day = 24 * time.Hour
	step := day * (d.length/(8*day) + 1)
	for _, round := range []time.Duration{
		12 * time.Hour, 6 * time.Hour, 2 * time.Hour, time.Hour, 30 * time.Minute, 10 * time.Minute, 5 * time.Minute, 2 * time.Minute, time.Minute,
		30 * time.Second, 10 * time.Second, 5 * time.Second, 2 * time.Second, time.Second, time.Second / 2, time.Second / 5, time.Second / 10,
	} {
		if d.length/round <= 9 {
			step = round
		}
	}
	for at := time.Duration(0); at <= d.length; at += step {
		d.line(d.x(at), y, d.x(at), y+4, `stroke="`+faintColour+`"`)
		d.text(d.x(at), y+17, `text-anchor="middle" fill="`+faintColour+`"`, units.Duration(at))
	}
}

// x puts what came after the command's end, such as a leak, at the edge.
func (d *drawing) x(at time.Duration) float64 {
	return plotLeft + (plotRight-plotLeft)*min(1, float64(at)/float64(d.length))
}

func (d *drawing) line(x1, y1, x2, y2 float64, style string) {
	fmt.Fprintf(d, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" %s/>`+"\n", x1, y1, x2, y2, style)
}

func (d *drawing) text(x, y float64, style, text string) {
	fmt.Fprintf(d, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, style, xmlText(text))
}

func (d *drawing) badge(x, y float64, number int) {
	fmt.Fprintf(d, `<circle cx="%.1f" cy="%.1f" r="8" fill="%s"/>`+"\n", x, y, findingColour)
	d.text(x, y+4, `text-anchor="middle" font-size="11" fill="#fff"`, fmt.Sprint(number))
}

func xmlText(text string) string {
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(voice.Printable(text))
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
