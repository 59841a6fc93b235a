package job

import (
	"strings"
	"testing"
	"time"

	"vramrun/internal/units"
	selector "vramrun/select"
	"vramrun/watch"
)

func TestABriefLullIsInTheReportAlone(t *testing.T) {
	for length, told := range map[time.Duration]bool{2 * time.Second: false, 6 * time.Second: true} {
		r := Result{Ran: 8 * time.Second, measures: measures{lull: watch.Lull{Length: length, Bytes: 5 * units.GiB}}}
		r.Booking.Shares = []selector.Share{{Booked: 6 * units.GiB}}
		if line := closingLine(r); strings.Contains(line, "idle") != told || strings.Contains(line, "cache") != told || strings.Contains(line, "torch") {
			t.Errorf("after a lull of %s: %s", length, line)
		}
		if r.Report().IdleSeconds == nil {
			t.Errorf("the report lacks a lull of %s", length)
		}
	}
}
