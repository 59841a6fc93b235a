package link

import (
	"reflect"
	"strings"
	"testing"

	"vramrun/internal/launcher"
)

func TestProgramsLongerThanAVariableReachTheLine(t *testing.T) {
	line := launcher.Line{Commands: [][]string{{"fit", strings.Repeat("é", 100_000), "", "cuda:2"}, {"table"}}, Script: true, OwnList: true}
	for _, entry := range WithPrograms(nil, line) {
		if len(entry) >= 128<<10 {
			t.Errorf("a variable has %d bytes", len(entry))
		}
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	if !reflect.DeepEqual(*inheritedPrograms(), line) {
		t.Error("the line got other words")
	}
}
