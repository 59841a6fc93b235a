package jobsfile

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/shell"
	"vramrun/internal/container"
	"vramrun/internal/voice"
	"vramrun/launch"
)

func isContainer(words []string) bool { return container.Parse(words, launch.Env(nil).Get) != nil }

// withEngine adds to the words of a `docker run` the assignments before them, which may choose its engine.
func (r *reader) withEngine(call *syntax.CallExpr, words []string) []string {
	if len(call.Assigns) == 0 || !isContainer(words) {
		return words
	}
	prefix := []string{"env"}
	for _, assign := range call.Assigns {
		if value := valueOf(assign.Value, r.shell.Lookup); assign.Name != nil && !strings.Contains(value, unknown) {
			prefix = append(prefix, assign.Name.Value+"="+value)
		}
	}
	return append(prefix, words...)
}

// placeContainers has each `docker run` or `podman run` of the line get its booked GPUs.
func (r *reader) placeContainers(line *plan.Line) error {
	if !slices.ContainsFunc(line.Commands, isContainer) {
		return nil
	}
	file, err := r.parse(line.Script)
	if err != nil {
		return err
	}
	var changes shell.Edits
	for node := range syntax.Preorder(file) {
		if call, ok := node.(*syntax.CallExpr); ok {
			if run := container.Parse(r.knownWords(line.Script, call), launch.Env(nil).Get); run != nil {
				changes.Insert(shell.StartOf(call.Args[run.At]), container.Prefix)
			}
		}
	}
	line.Script, line.HistoryText = changes.Apply(line.Script), cmp.Or(line.HistoryText, line.Script)
	return nil
}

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
