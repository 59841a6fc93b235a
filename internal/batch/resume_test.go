package batch

import (
	"strings"
	"testing"

	"vramrun/internal/batch/jobsfile"
	"vramrun/internal/batch/journal"
)

// Each list has its lines parted by commas. Those with a ! have failed, and the others have succeeded.
func TestALineIsStaleIfItWaitsForAnotherProgramThatRunsAgain(t *testing.T) {
	for list, want := range map[string]string{
		"fit 1,fit !,wait,sum":                   "sum",
		"fit 1,fit !,sum":                        "",
		"fit !,wait,fit 2":                       "",
		"sum,wait,fit !":                         "",
		"prepare !,wait,fit 1,fit 2,wait,sum":    "fit 1,fit 2,sum",
		"fit !,wait,eval 1,wait,fit 2,wait,plot": "eval 1,plot",
		"fit !,wait,mkdir out,sum":               "sum",
		"mkdir !,fit 1,wait,sum":                 "",
	} {
		file := must(jobsfile.Parse([]byte(strings.ReplaceAll(list, ",", "\n")), jobsfile.Shell{Lookup: func(string) (string, bool) { return "", false }}))
		history := journal.History{Last: map[string]journal.Record{}}
		var lines []*line
		for i, command := range file.Lines {
			record := journal.Record{Event: journal.End, Status: journal.Succeeded}
			if strings.Contains(command.Text, "!") {
				record.Status = journal.Failed
			}
			lines, history.Last[command.Text] = append(lines, &line{Line: command, place: i, key: command.Text}), record
		}
		var stale []string
		for _, l := range takeHistory(lines, history) {
			stale = append(stale, l.Text)
		}
		if got := strings.Join(stale, ","); got != want {
			t.Errorf("in %s, %q is stale, want %q", list, got, want)
		}
	}
}
