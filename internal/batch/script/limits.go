package script

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/voice"
)

// The limits of a file, once it is unrolled.
const (
	MaxBytes = 128 << 20
	MaxJobs  = 200_000
	// MaxLength leaves a command room in the kernel's 128 KiB for one argument.
	MaxLength = 100_000
)

func tooMany(what string) error {
	return voice.WithHint(fmt.Errorf("%s would pass the limit of %d commands", what, MaxJobs), "split it into several batches")
}

func tooLong() error {
	return voice.WithHint(fmt.Errorf("the unrolled file would pass the limit of %d MiB", MaxBytes>>20), "split it into several batches")
}

// checkBraces refuses a word that bash would need gigabytes to spell out.
func checkBraces(s *source) error {
	if !strings.Contains(s.text, "{") {
		return nil
	}
	for node := range syntax.Preorder(s.file) {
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
			if split := (syntax.Word{Parts: slices.Clone(word.Parts)}); syntax.SplitBraces(&split) && countWords(&split) > MaxJobs {
				return Problem{Number: int(word.Pos().Line()), Err: tooMany(excerpt(s.cut(word)))}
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

// checkEvalBraces is checkBraces for $(eval echo {1..$n}), whose range shows only once its values are in.
func (p *planner) checkEvalBraces(root syntax.Node) {
	for call := range nodesOf[*syntax.CallExpr](root) {
		if len(call.Args) < 2 || call.Args[0].Lit() != "eval" || has[*syntax.CmdSubst](call) || !strings.Contains(p.source.cut(call), "..") {
			continue
		}
		words, _ := p.ask("__vramrun_give " + p.source.between(startOf(call.Args[1]), endOf(call)))
		if s, err := parse(strings.Join(words, " ")); err == nil && checkBraces(s) != nil {
			p.fail(tooMany(excerpt(s.text)))
		}
	}
}
