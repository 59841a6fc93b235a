// Package lookback answers --history and --usage, from the records in package usage.
package lookback

import (
	"os"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/units"
	"vramrun/internal/usage"
	"vramrun/internal/voice"
)

const (
	version   = 1
	pageWidth = 80
	// mostUnread is how many files that could not be read are named.
	mostUnread = 10
)

// since is the start of the period that was asked for, or zero.
func since(options cli.Options, now time.Time) time.Time {
	if options.Since == 0 {
		return time.Time{}
	}
	return now.Add(-options.Since).Round(time.Millisecond)
}

// period ends a sentence about an empty answer.
func period(options cli.Options) string {
	if options.Since == 0 {
		return "on record"
	}
	return "in the last " + units.Duration(options.Since)
}

func warnOfUnread(v *voice.Voice, unread []usage.Unread) {
	for _, file := range unread[:min(len(unread), mostUnread)] {
		v.Say("warning: cannot read all of %s: %s", voice.Printable(file.Path), file.Reason)
	}
	if more := len(unread) - mostUnread; more > 0 {
		v.Say("warning: nor %s", voice.Count(more, "other file"))
	}
	v.Flush()
}

func printLines(lines ...string) error {
	_, err := os.Stdout.WriteString(strings.Join(lines, "\n") + "\n")
	return err
}

func duration(seconds float64) string {
	return units.Duration(time.Duration(seconds * float64(time.Second)))
}
