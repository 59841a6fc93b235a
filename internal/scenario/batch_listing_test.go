package scenario

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/batch"
	"vramrun/internal/simtest"
)

func TestResumingListsTheLinesAgainOnlyIfTheyHaveChanged(t *testing.T) {
	t.Parallel()
	m := simtest.New(t, "gpu")
	lines := []string{"true", "test -e fixed", "false"}
	resume := func(listings int, earlier ...bool) {
		t.Helper()
		writeLines(t, m, lines...)
		said, _ := m.Command("vramrun", "--batch", "jobs.txt", "--resume").CombinedOutput() // a line fails
		if got := strings.Count(m.AwaitFile("jobs.txt.logs/journal"), `"lines":`); got != listings {
			t.Errorf("the journal has %d listings, want %d:\n%s", got, listings, said)
		}
		shown, _ := m.Command("vramrun", "--batch", "jobs.txt", "--status", "--json").Output() // its content tells
		var status batch.Report
		if err := json.Unmarshal(shown, &status); err != nil ||
			!slices.EqualFunc(status.Lines, earlier, func(l batch.LineReport, want bool) bool { return l.Earlier == want && l.Command == lines[l.Line-1] }) {
			t.Errorf("want %q, of which %v were done earlier, got %s", lines, earlier, shown)
		}
	}
	resume(1, false, false, false)
	m.Touch("fixed")
	resume(1, true, false, false)
	resume(1, true, true, false)
	lines = slices.Insert(lines, 0, "echo new")
	resume(2, false, true, true, false)
	resume(2, true, true, true, false)
}
