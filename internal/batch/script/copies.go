package script

import (
	"fmt"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
	"vramrun/internal/voice"
)

// opaque stands for the copy of a word that can't be expanded twice.
const opaque = "\x02"

// copier writes the code that tells the batch of a step's words before they are acted on, since a finished step is skipped whole.
type copier struct {
	*rewriter
	site *site
	// isWork is set if a PID in its words must not make it a new step.
	isWork bool
	// effects are the words without a copy that change a variable.
	effects string
}

// copies returns that code, and the words that must be expanded even if the step is skipped.
func (r *rewriter) copies(s *site, stmt *syntax.Stmt) (code, effects string) {
	c := &copier{rewriter: r, site: s, isWork: r.hasRole(stmt, shell.Work)}
	for i, stage := range shell.Stages(stmt) {
		words := programWords(stage)
		if test, ok := stage.Cmd.(*syntax.TestClause); ok {
			code += "__vr_words builtin test" + c.words(testedWords(test)) + "; "
			s.text += shell.Cut(r.text, test)
		} else if words != nil && r.isPrefixed(stage, s) {
			how := "-"
			if s.last && nameOf(stage) != "exec" {
				how += "e"
			}
			// A conda that is a function would run its command without a booking.
			if all := wordsOf(stage); len(words) < len(all) || shell.Among(" conda mamba micromamba ", all[0]) && slices.Contains(all, "run") {
				how += "x"
			}
			code += fmt.Sprintf("__vr_program %d %s%s; ", i, how, c.words(words))
		} else {
			code += "__vr_words builtin" + c.words(words) + "; "
		}
		if call, ok := stage.Cmd.(*syntax.CallExpr); ok {
			for _, assign := range call.Assigns {
				if assign.Value != nil && assign.Name != nil && isSteady(assign.Name.Value) {
					code += "__vr_words " + assign.Name.Value + "=" + c.words([]*syntax.Word{assign.Value}) + "; "
				}
			}
		}
		// A redirection, or a pipeline, is expanded in another process.
		if len(s.stages) == 1 {
			effects = c.effects
		}
		for _, redirect := range stage.Redirs {
			if redirect.Hdoc != nil {
				c.opaque(redirect.Hdoc)
				s.hasDocument, s.documentReads = true, r.ownReads(redirect.Hdoc)
				continue
			}
			operator := r.text[shell.StartOf(redirect):int(redirect.OpPos.Offset())] + redirect.Op.String()
			code += section(voice.ShellWord(operator), c.words([]*syntax.Word{redirect.Word}))
		}
	}
	if words := programWords(stmt); r.readsLast && words != nil && c.isSafe(words[len(words)-1]) {
		effects += c.words(words[len(words)-1:]) // for $_
	}
	return code + section("values", valuesOf(s.reads)), effects
}

// testedWords are the operands of [[ ]], apart from patterns.
func testedWords(test *syntax.TestClause) (words []*syntax.Word) {
	syntax.Walk(test, func(node syntax.Node) bool {
		var operands []syntax.TestExpr
		switch node := node.(type) {
		case *syntax.UnaryTest:
			operands = append(operands, node.X)
		case *syntax.BinaryTest:
			operands = append(operands, node.X)
			if node.Op != syntax.TsReMatch {
				operands = append(operands, node.Y)
			}
		case *syntax.Word:
			return false
		}
		for _, operand := range operands {
			if word, ok := operand.(*syntax.Word); ok {
				words = append(words, word)
			}
		}
		return true
	})
	return words
}

func (c *copier) words(words []*syntax.Word) (code string) {
	for _, word := range words {
		if !c.isSafe(word) {
			c.opaque(word)
			code += " " + opaque
			continue
		}
		var edits shell.Edits
		c.rename(&edits, word, shell.StartOf(word))
		code += " " + strings.ReplaceAll(edits.Apply(shell.Cut(c.text, word)), "\\\n", "")
	}
	return code
}

// isSafe reports whether a word can be expanded once more, with no effect and to the same value.
func (c *copier) isSafe(word *syntax.Word) bool {
	if text := shell.Cut(c.text, word); !strings.ContainsAny(text, "$`(\n") {
		return true
	} else if strings.Contains(strings.TrimSuffix(text, "\\\n"), "\n") {
		return false
	}
	return !shell.Has[*syntax.CmdSubst](word) && !shell.Has[*syntax.ProcSubst](word) && !shell.Has[*syntax.ExtGlob](word) &&
		len(shell.Writes(word)) == 0 && !slices.ContainsFunc(shell.Reads(word), c.varies)
}

// varies is true of a variable that may differ each time that it is read.
func (c *copier) varies(name string) bool {
	return shell.Among(" RANDOM SRANDOM SECONDS EPOCHSECONDS EPOCHREALTIME BASHPID ? _ - ", name) || c.isWork && shell.Among(" $ ! ", name)
}

// opaque knows a word by its text and its variables.
func (c *copier) opaque(word *syntax.Word) {
	c.site.text += "\n" + shell.Cut(c.text, word)
	written := shell.Writes(word)
	for _, name := range shell.Reads(word) {
		if !c.varies(name) && !slices.Contains(c.site.reads, name) && !shell.Among(" PIPESTATUS BASH_SOURCE LINENO # $ ! ", name) {
			c.site.reads = append(c.site.reads, name)
		}
	}
	if len(written) > 0 && !shell.Has[*syntax.CmdSubst](word) && !strings.Contains(shell.Cut(c.text, word), "\n") {
		c.effects += " " + shell.Cut(c.text, word)
	}
}

// isSteady is false of a variable whose value may change without making a job a new one: a search path, a credential or a tuning.
// A name in doubt, such as DATA_PATH or EOS_TOKEN, counts, since a needless run costs only time.
func isSteady(name string) bool {
	ends := strings.Fields("API_KEY ACCESS_KEY API_TOKEN ACCESS_TOKEN AUTH_TOKEN SESSION_TOKEN HUB_TOKEN HF_TOKEN SECRET PASSWORD _PORT ALLOC_CONF _THREADS")
	endsSo := slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(name, end) })
	return !endsSo && !strings.HasPrefix(name, "CUDA_") && !strings.HasPrefix(name, "NCCL_") &&
		!shell.Among(" PORT PATH PYTHONPATH LD_LIBRARY_PATH LIBRARY_PATH CPATH MANPATH MODULEPATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH ", name)
}

// keepValue has a variable keep its first value when the batch is resumed, if that comes from $RANDOM or the like.
// It does the same for whatever release 0.1.0 has stored.
func (r *rewriter) keepValue(stmt *syntax.Stmt, c context) {
	var assignments []*syntax.Assign
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		if len(cmd.Args) == 0 {
			assignments = cmd.Assigns
		}
	case *syntax.DeclClause:
		if cmd.Variant.Value != "readonly" && !strings.Contains(shell.Cut(r.text, cmd), " -r") {
			assignments = cmd.Args
		}
	}
	code := ""
	for _, assign := range assignments {
		if assign.Name == nil || assign.Value == nil || assign.Index != nil || assign.Append {
			continue
		}
		reads := shell.Reads(assign.Value)
		inName := slices.Contains(reads, "$") && len(strings.Trim(shell.Cut(r.text, assign.Value), `"${}`)) > 0 // a PID by itself is for kill
		mayBeStored := r.Values != nil && shell.Has[*syntax.CmdSubst](assign)
		if !inName && !mayBeStored && !shell.AnyAmong(" RANDOM SRANDOM EPOCHSECONDS EPOCHREALTIME ", reads) {
			continue
		}
		s := r.newSite(stmt, assigns, c)
		s.text = shell.Cut(r.text, assign)
		sections := loopValues(c.loops) + section("values", valuesOf(r.ownReads(assign.Value)))
		code += fmt.Sprintf(`__vr_args=(); %s__vr_tell value %d %s "$%[3]s" "${__vr_args[@]}"; `, sections, s.number, assign.Name.Value)
	}
	if code != "" && !stmt.Negated {
		r.edits.Insert(shell.StartOf(stmt), " { ")
		r.edits.Insert(shell.EndOf(stmt), "; { __vr_was=$? __vr_flags=; "+code+"__vr_go && :; } 2>/dev/null; }")
	}
}

// ownReads are the script's own variables and arguments in a word.
func (r *rewriter) ownReads(word *syntax.Word) []string {
	return slices.DeleteFunc(shell.Reads(word), func(name string) bool {
		return !slices.Contains(r.own, name) && strings.Trim(name, "123456789@*") != ""
	})
}
