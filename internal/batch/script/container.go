package script

import (
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/voice"
)

// containerPools replace the pool inside an Apptainer or Singularity container. A job's vramrun sets them to the booked GPUs.
var containerPools = []string{"APPTAINERENV_" + PoolVariable, "SINGULARITYENV_" + PoolVariable}

// containerPool is a place where the text gives one of those some GPUs.
type containerPool struct {
	name  string
	node  syntax.Node
	value *syntax.Word
}

func containerPoolsIn(root syntax.Node) (found []containerPool) {
	for node := range syntax.Preorder(root) {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil && slices.Contains(containerPools, node.Name.Value) && node.Value != nil && namesGPUs(node.Value, "") {
				found = append(found, containerPool{node.Name.Value, node, node.Value})
			}
		case *syntax.CallExpr:
			words := literals(node)
			for _, name := range containerPools {
				for _, at := range assignedWords(words, name) {
					if namesGPUs(node.Args[at], name+"=") {
						found = append(found, containerPool{name, node.Args[at], node.Args[at]})
					}
				}
			}
		}
	}
	return found
}

func (e *edits) keepContainers(pools []containerPool) {
	for _, pool := range pools {
		e.replace(pool.node, pool.name+`="${`+PoolVariable+`-}"`)
	}
}

func (c containerPool) warning() error {
	return voice.WithHint(fmt.Errorf("the container gets the booked GPUs, not those in %s", c.name), "to keep to those GPUs, set %s in its place", PoolVariable)
}

func readsBooking(root syntax.Node) bool {
	return slices.ContainsFunc(reads(root), func(name string) bool { return name == PoolVariable || strings.HasPrefix(name, "VRAMRUN_") })
}

// KeepContainers gives the containers of a list's line its booked GPUs, unless the line works theirs out from those.
func KeepContainers(code string, file *syntax.File) (edited string, warning error) {
	if !strings.Contains(code, "ENV_"+PoolVariable) {
		return code, nil
	}
	pools := slices.DeleteFunc(containerPoolsIn(file), func(c containerPool) bool { return has[*syntax.ParamExp](c.value) && readsBooking(file) })
	if len(pools) == 0 {
		return code, nil
	}
	var changes edits
	changes.keepContainers(pools)
	return changes.apply(code), pools[0].warning()
}

// checkContainers warns of each that the script gives other GPUs than its pool.
func (p *planner) checkContainers() {
	for _, pool := range containerPoolsIn(p.source.file) {
		if !readsBooking(pool.value) {
			p.result.Warnings = append(p.result.Warnings, Problem{Number: int(pool.node.Pos().Line()), Err: pool.warning()})
		}
	}
}
