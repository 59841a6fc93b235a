package status

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/voice"
)

const pageWidth = 80

// style is an ANSI attribute.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// page is text for stdout.
type page struct {
	lines  []string
	colour bool
}

func newPage() *page {
	return &page{colour: terminalRows() > 0 && os.Getenv("NO_COLOR") == ""}
}

// terminalRows is 0 unless stdout is a terminal that takes escape codes.
func terminalRows() int {
	size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ)
	switch {
	case err != nil || os.Getenv("TERM") == "dumb":
		return 0
	case size.Row == 0:
		return 24
	default:
		return int(size.Row)
	}
}

func (p *page) paint(s style, text string) string {
	if !p.colour || strings.TrimSpace(text) == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

func (p *page) add(parts ...string) {
	p.lines = append(p.lines, strings.TrimRight(strings.Join(parts, ""), " "))
}

// wrap adds text that continues under itself, after a lead of this many columns.
func (p *page) wrap(lead string, columns int, text string) {
	for _, line := range voice.Wrap(voice.Printable(text), pageWidth-columns) {
		p.add(lead, line)
		lead = strings.Repeat(" ", columns)
	}
}

func (p *page) String() string { return strings.Join(p.lines, "\n") + "\n" }

// cell makes anyone's text safe and exactly this wide.
func cell(text string, columns int) string {
	text = voice.Clip(voice.Printable(text), columns)
	return text + strings.Repeat(" ", max(0, columns-voice.Width(text)))
}
