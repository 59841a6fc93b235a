package script

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// source is parsed text. Statements are always cut from the text and never printed
// from the tree, since the printer would take the key in ${size[gpt-2]} for a sum.
type source struct {
	text string
	file *syntax.File
	// main is set for the script itself, whose lines the user can find.
	main bool
}

// Parse spares the parser, which recurses, a nesting that could overflow its stack.
func Parse(parser *syntax.Parser, text string) (*syntax.File, error) {
	const deepest = 1000
	depth := 0
	for _, c := range []byte(text) {
		switch c {
		case ')':
			depth = max(0, depth-1)
		case '(':
			if depth++; depth > deepest {
				return nil, fmt.Errorf("more than %d parentheses are open at once", deepest)
			}
		}
	}
	return parser.Parse(strings.NewReader(text), "")
}

func parse(text string) (*source, error) {
	file, err := Parse(syntax.NewParser(), text)
	return &source{text: text, file: file}, err
}

// renamed are the parameters that a job's own shell would get wrong, with the variables that stand for them.
var renamed = map[string]string{"!": lastVariable, "$": pidVariable, "BASH_SOURCE": sourceVariable}

// asWritten undoes the renaming, for people.
func asWritten(text string) string {
	if !strings.Contains(text, ownPrefix) {
		return text
	}
	return strings.NewReplacer("{"+lastVariable+"}", "!", "{"+pidVariable+"}", "$", lastVariable, "!", pidVariable, "$", sourceVariable, "BASH_SOURCE").Replace(text)
}

func parseScript(text string) (*source, error) {
	s, err := parse(text)
	if err == nil {
		var changes edits
		for param := range nodesOf[*syntax.ParamExp](s.file) {
			if param.Param == nil || renamed[param.Param.Value] == "" {
				continue
			}
			if name := renamed[param.Param.Value]; param.Short && param.Index == nil {
				changes.replace(param.Param, "{"+name+"}")
			} else {
				changes.replace(param.Param, name)
			}
		}
		if len(changes) > 0 {
			s, err = parse(changes.apply(text))
		}
	}
	if mistake, ok := errors.AsType[syntax.ParseError](err); ok {
		return nil, Problem{Number: max(1, int(mistake.Pos.Line())), Err: fmt.Errorf("shell syntax: %s", mistake.Text)}
	}
	if foreign, ok := errors.AsType[syntax.LangError](err); ok {
		return nil, Problem{Number: max(1, int(foreign.Pos.Line())), Err: fmt.Errorf("shell syntax: %s cannot be used in bash", foreign.Feature)}
	}
	if err != nil {
		return nil, err
	}
	s.main = true
	return s, checkBraces(s)
}

// nodesOf yields the nodes of one type under root.
func nodesOf[T syntax.Node](root syntax.Node) iter.Seq[T] {
	return func(yield func(T) bool) {
		for node := range syntax.Preorder(root) {
			if wanted, ok := node.(T); ok && !yield(wanted) {
				return
			}
		}
	}
}

func has[T syntax.Node](root syntax.Node) bool {
	for range nodesOf[T](root) {
		return true
	}
	return false
}

func startOf(node syntax.Node) int { return int(node.Pos().Offset()) }

// endOf is where a node ends on its own line: before any & or ;, and before the body of a here-document.
func endOf(node syntax.Node) int {
	switch node := node.(type) {
	case *syntax.Stmt:
		end := 0
		if node.Cmd != nil {
			end = endOf(node.Cmd)
		}
		for _, redirect := range node.Redirs {
			end = max(end, endOf(redirect.Word))
		}
		return end
	case *syntax.BinaryCmd:
		return endOf(node.Y)
	case *syntax.FuncDecl:
		return endOf(node.Body)
	case *syntax.TimeClause:
		if node.Stmt != nil {
			return endOf(node.Stmt)
		}
	}
	return int(node.End().Offset())
}

func (s *source) cut(node syntax.Node) string { return s.between(startOf(node), endOf(node)) }

func (s *source) between(from, to int) string {
	to = min(to, len(s.text))
	return s.text[min(from, to):to]
}

// code is a statement that can run by itself, with its here-documents and without its &.
func (s *source) code(stmt *syntax.Stmt) string {
	text := s.cut(stmt)
	documents := slices.SortedFunc(nodesOf[*syntax.Redirect](stmt), func(a, b *syntax.Redirect) int { return startOf(a) - startOf(b) })
	for _, redirect := range documents {
		switch {
		case redirect.Op != syntax.Hdoc && redirect.Op != syntax.DashHdoc:
		case redirect.Hdoc != nil && startOf(redirect.Hdoc) >= endOf(stmt):
			text += "\n" + s.cut(redirect.Hdoc)
		case redirect.Hdoc == nil && !strings.Contains(s.between(endOf(redirect.Word), endOf(stmt)), "\n"):
			text += "\n" + strings.NewReplacer(`'`, "", `"`, "", `\`, "").Replace(s.cut(redirect.Word))
		}
	}
	return text
}

// codeWithoutWrites is for the planner, which must change no file. Blanks stand for those redirections, so the offsets still hold.
func (s *source) codeWithoutWrites(stmt *syntax.Stmt) string {
	var changes edits
	for _, redirect := range stmt.Redirs {
		if from, to := startOf(redirect)-startOf(stmt), endOf(redirect.Word)-startOf(stmt); writesFile(redirect) {
			changes = append(changes, edit{from, to, strings.Repeat(" ", to-from)})
		}
	}
	return changes.apply(s.code(stmt))
}

func (s *source) codeOf(stmts []*syntax.Stmt) string {
	lines := make([]string, len(stmts))
	for i, stmt := range stmts {
		lines[i] = s.code(stmt)
	}
	return strings.Join(lines, "\n")
}

// literals are a command's words, with "" for each that needs the shell.
func literals(call *syntax.CallExpr) []string {
	words := make([]string, len(call.Args))
	for i, word := range call.Args {
		for _, part := range word.Parts {
			words[i] += literal(part)
		}
		if at := strings.LastIndex(words[i], "\x00"); at >= 0 {
			// In $BIN/python and $DIR/train.py the name is still known, and in A=$B that it is an assignment.
			switch name, _, assigns := strings.Cut(words[i], "="); {
			case assigns && syntax.ValidName(name):
				words[i] = name + "="
			case strings.HasPrefix(words[i][at+1:], "/"):
				words[i] = "." + words[i][at+1:]
			default:
				words[i] = ""
			}
		}
	}
	return words
}

func literal(part syntax.WordPart) (text string) {
	switch part := part.(type) {
	case *syntax.Lit:
		return strings.TrimPrefix(part.Value, `\`)
	case *syntax.SglQuoted:
		return part.Value
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			text += literal(inner)
		}
		return text
	default:
		return "\x00"
	}
}

// edit puts text in place of a stretch of the source.
type edit struct {
	from, to int
	text     string
}

// edits at one place keep the order in which they were made. One inside a replaced stretch is dropped.
type edits []edit

func (e *edits) insert(at int, text string) { *e = append(*e, edit{at, at, text}) }

func (e *edits) replace(node syntax.Node, text string) {
	*e = append(*e, edit{startOf(node), endOf(node), text})
}

func (e edits) apply(text string) string {
	slices.SortStableFunc(e, func(a, b edit) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	var out strings.Builder
	done := 0
	for _, change := range e {
		if change.from >= done && change.to <= len(text) {
			out.WriteString(text[done:change.from] + change.text)
			done = change.to
		}
	}
	return out.String() + text[done:]
}
