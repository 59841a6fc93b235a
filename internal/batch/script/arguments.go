package script

import (
	"errors"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/voice"
)

// argumentsRead finds, outside functions, each $1 that has no default, and each loop over all arguments.
func argumentsRead(file *syntax.File) map[int]string {
	lines := map[int]string{}
	var find func(root syntax.Node, wanted string)
	find = func(root syntax.Node, wanted string) {
		syntax.Walk(root, func(node syntax.Node) bool {
			switch node := node.(type) {
			case *syntax.FuncDecl:
				return false
			case *syntax.WordIter:
				if !node.InPos.IsValid() {
					lines[int(node.Pos().Line())] = "$@"
				}
				for _, item := range node.Items {
					find(item, "123456789@*")
				}
			case *syntax.ParamExp:
				if node.Param != nil && lines[int(node.Pos().Line())] == "" && strings.IndexAny(node.Param.Value, wanted) == 0 && (node.Exp == nil || node.Exp.Op >= syntax.ErrorUnset) {
					lines[int(node.Pos().Line())] = "$" + node.Param.Value
				}
				return false
			}
			return true
		})
	}
	find(file, "123456789")
	return lines
}

const argumentsHint = "a batch gives the script no arguments: put `set -- VALUE…` at its top"

// checkArguments warns once of a line that needs an argument, unless it only tests for one.
func (p *planner) checkArguments() {
	if name := p.arguments[p.line]; name != "" && p.calls == 0 && !p.inCondition {
		if p.askOne(`__vramrun_give $#`) == "0" && !p.warned[argumentsHint] {
			p.warn("%s is empty, since %s", name, argumentsHint)
			p.warned[argumentsHint] = true
		}
	}
}

// checkArrayTask is for a script that was written for sbatch --array. A batch runs it once.
func (p *planner) checkArrayTask() {
	const name = "SLURM_ARRAY_TASK_ID"
	if p.names.assigned[name] || p.initial["unset -v "+name] != "" {
		return
	}
	for word := range nodesOf[*syntax.Lit](p.source.file) {
		if word.Value == name {
			p.result.Warnings = append(p.result.Warnings, Problem{Number: int(word.Pos().Line()), Err: voice.WithHint(errors.New("$"+name+" is not set, so the script is run for one task only"),
				"put what a task does between `for %s in {0..N}; do` and `done`", name)})
			return
		}
	}
}

// withArgumentsHint is for a script that ends early, as one does that misses its arguments.
func (p *planner) withArgumentsHint(err error) error {
	if len(p.arguments) == 0 && !strings.Contains(p.source.text, "$#") && !strings.Contains(p.source.text, "getopts") {
		return err
	}
	return voice.WithHint(err, "%s", argumentsHint)
}
