package report

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

// UnderGitHub reports whether this is a step of GitHub Actions.
func UnderGitHub() bool { return os.Getenv("GITHUB_ACTIONS") == "true" }

// Annotation is a finding as a GitHub Actions workflow command, without its newline.
func Annotation(kind, message, hint string, fails bool) string {
	level := "warning"
	if fails {
		level = "error"
	}
	escape := func(text string) string { return strings.ReplaceAll(voice.Printable(text), "%", "%25") }
	return fmt.Sprintf("::%s title=vramrun %s::%[2]s: %s%%0Ahint: %s", level, kind, escape(message), escape(hint))
}

// AppendSummary adds a run to a GitHub Actions step summary, in one write, since runs share the file.
func AppendSummary(path string, r Report) error {
	return (&Target{path: path}).finish(func() error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o666)
		if err != nil {
			return err
		}
		_, err = file.WriteString(summary(r))
		return errors.Join(err, file.Close())
	})
}

func summary(r Report) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\n#### vramrun: %s\n\nExit status %d after %s, having waited %s.\n",
		markdownText(r.Name), r.ExitCode, units.Duration(seconds(r.RanSeconds)), units.Duration(seconds(r.WaitedSeconds)))
	if r.Error != nil {
		fmt.Fprintf(&text, "\n%s\n", markdownText(*r.Error))
	}
	if len(r.Devices) > 0 {
		text.WriteString("\n| GPU | Peak | Booked | Limit |\n|---|---|---|---|\n")
	}
	size := func(bytes *int64, otherwise string) string {
		if bytes == nil {
			return otherwise
		}
		return units.Bytes(*bytes)
	}
	for _, d := range r.Devices {
		fmt.Fprintf(&text, "| %d (%s) | %s | %s | %s |\n", d.Index, markdownText(d.Name), size(d.PeakBytes, "unknown"), units.Bytes(d.BookedBytes), size(d.LimitBytes, "none"))
	}
	text.WriteString("\n")
	for _, finding := range r.Findings {
		fmt.Fprintf(&text, "- **%s**: %s. Hint: %s.\n", finding.Kind, markdownText(finding.Message), markdownText(finding.Hint))
	}
	if r.Baseline != nil {
		for _, note := range r.Baseline.Notes {
			fmt.Fprintf(&text, "- Baseline: %s.\n", markdownText(note))
		}
	}
	return text.String()
}

// markdownText writes as character references whatever could start markup, a link or a mention.
func markdownText(text string) string {
	var out strings.Builder
	for _, r := range voice.Printable(text) {
		if strings.ContainsRune("\\`*_[]<>&|~#!$@:", r) {
			fmt.Fprintf(&out, "&#%d;", r)
		} else {
			out.WriteRune(r)
		}
	}
	return strings.ReplaceAll(out.String(), "www.", "www&#46;")
}
