package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestWordsAfterTheFileAreTheScriptsArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--batch run.sh":                      "[] false",
		"--batch run.sh --parallel a b":       "[a b] true",
		"--batch run.sh a --lr 1 -m 2 X=1":    "[a --lr 1 -m 2 X=1] false",
		"--batch run.sh -- --parallel --halt": "[--parallel --halt] false",
		"--batch run.sh --status a":           "[a] false",
	} {
		o, err := Parse(strings.Fields(args), noVariables)
		if got := fmt.Sprint(o.Batch.Args, " ", o.Batch.Parallel); err != nil || got != want {
			t.Errorf("%s gives %s and %v, want %s", args, got, err, want)
		}
	}
}

func TestABatchsOptionInTheWrongPlaceIsRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--batch run.sh a --dry-run":   "--dry-run follows the script's arguments",
		"--batch run.sh a --resume":    "--resume follows the script's arguments",
		"--batch run.sh a --retries=2": "--retries follows the script's arguments",
		"--parallel true":              "--parallel goes only with --batch",
	} {
		if _, err := Parse(strings.Fields(args), noVariables); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", args, err, want)
		}
	}
}
