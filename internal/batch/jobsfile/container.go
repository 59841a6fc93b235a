package jobsfile

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// keepContainers gives a line's Apptainer or Singularity containers its booked GPUs, unless the line works theirs out from those.
func keepContainers(code string, file *syntax.File) (edited string, warning error) {
	if !strings.Contains(code, "ENV_"+poolVariable) {
		return code, nil
	}
	readsBooking := slices.ContainsFunc(shell.Reads(file), func(name string) bool { return name == poolVariable || strings.HasPrefix(name, "VRAMRUN_") })
	var changes shell.Edits
	keep := func(node syntax.Node, name, value string) {
		if name != "APPTAINERENV_"+poolVariable && name != "SINGULARITYENV_"+poolVariable || value == "" || value == "-1" || readsBooking && strings.Contains(value, unknown) {
			return
		}
		changes.Replace(node, name+`="${`+poolVariable+`-}"`)
		warning = voice.WithHint(fmt.Errorf("the container gets the booked GPUs, not those in %s", name), "to keep to those GPUs, set %s in its place", poolVariable)
	}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && node.Value != nil {
				keep(node, node.Name.Value, shell.Literal(&syntax.DblQuoted{Parts: node.Value.Parts}))
			}
		case *syntax.CallExpr:
			assigns := false
			for _, word := range node.Args {
				name, value, _ := strings.Cut(shell.Literal(&syntax.DblQuoted{Parts: word.Parts}), "=")
				if assigns = assigns || shell.Among(" env vramrun ", path.Base(name)); assigns {
					keep(word, name, value)
				}
			}
		}
	}
	return changes.Apply(code), warning
}
