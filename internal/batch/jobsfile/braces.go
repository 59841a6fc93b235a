package jobsfile

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/voice"
)

// checkBraces refuses a word that bash would need gigabytes to spell out.
func checkBraces(file *syntax.File) []plan.Problem {
	for node := range syntax.Preorder(file) {
		var words []*syntax.Word
		switch node := node.(type) {
		case *syntax.CallExpr:
			words = node.Args
		case *syntax.WordIter:
			words = node.Items
		case *syntax.ArrayElem:
			words = []*syntax.Word{node.Value}
		}
		for _, word := range words {
			if word == nil {
				continue
			}
			if split := (syntax.Word{Parts: slices.Clone(word.Parts)}); syntax.SplitBraces(&split) && countWords(&split) > MaxCommands {
				err := fmt.Errorf("its braces would pass the limit of %d words", MaxCommands)
				return []plan.Problem{{Number: int(word.Pos().Line()), Err: voice.WithHint(err, "count with `for ((i = 0; i < N; i++))`")}}
			}
		}
	}
	return nil
}

// countWords is how many a word's braces make of it.
func countWords(word *syntax.Word) float64 {
	count := 1.0
	for _, part := range word.Parts {
		braces, ok := part.(*syntax.BraceExp)
		if !ok {
			continue
		}
		choices := 0.0
		if braces.Sequence {
			// From, to and step. The first two may be letters.
			bounds := [3]float64{}
			for i, element := range braces.Elems[:min(len(braces.Elems), len(bounds))] {
				var err error
				if bounds[i], err = strconv.ParseFloat(element.Lit(), 64); err != nil && element.Lit() != "" {
					bounds[i] = float64(element.Lit()[0])
				}
			}
			choices = math.Floor(math.Abs(bounds[1]-bounds[0])/max(1, math.Abs(bounds[2]))) + 1
		} else {
			for _, element := range braces.Elems {
				choices += countWords(element)
			}
		}
		count *= choices
	}
	return count
}
