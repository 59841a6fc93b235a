package installtest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers are as in docs/architecture.md, lowest first.
var layers = [][]string{
	{"units", "launcher"},
	{"launch", "proc", "fileutil", "voice"},
	{"gpu", "ledger", "history", "report", "usage", "container"},
	{"select", "watch", "guard", "mps", "notify", "detach", "lookup"},
	{"cli", "stop", "baseline"},
	{"job"},
	{"batch", "selftest", "status", "control", "lookback"},
}

func TestNoImportRunsUpwards(t *testing.T) {
	listing, err := exec.Command("go", "list", "-deps", "-f", `{{if not .Standard}}{{.ImportPath}} {{join .Imports " "}}{{end}}`, "vramrun").Output()
	if err != nil {
		t.Fatal(err)
	}
	place := func(path string) (top string, layer int) {
		top, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(path, "vramrun/"), "internal/"), "/")
		return top, slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, top) })
	}
	checked := 0
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		if !strings.HasPrefix(line, "vramrun/") {
			continue
		}
		importer, above := place(paths[0])
		if above < 0 {
			t.Errorf("%s has no layer", paths[0])
		}
		for _, path := range paths[1:] {
			if imported, below := place(path); strings.HasPrefix(path, "vramrun/") && imported != importer {
				if checked++; below >= above {
					t.Errorf("%s imports %s, which is not below it", paths[0], path)
				}
			}
		}
	}
	if checked == 0 {
		t.Errorf("no import was found in:\n%s", listing)
	}
}
