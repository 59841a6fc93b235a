// Package shell has what lists and scripts both need to know of shell code: its syntax, its variables and its programs.
package shell

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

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
	// The parser takes only UTF-8, and bash any bytes. A letter for each keeps the offsets.
	valid := []byte(text)
	for at, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[at:], string(utf8.RuneError)) {
			valid[at] = 'x'
		}
	}
	if strings.Contains(text, "#") && strings.Contains(text, "\\\n") {
		endComments(valid)
	}
	return parser.Parse(bytes.NewReader(valid), "")
}

// endComments takes away a comment's last backslash. The parser would join the next line to the command, and bash does not.
func endComments(text []byte) {
	for again := true; again; {
		again = false
		// What follows a mistake is found in the next round, if such a comment was its cause.
		file, _ := syntax.NewParser(syntax.KeepComments(true), syntax.RecoverErrors(math.MaxInt)).Parse(bytes.NewReader(text), "")
		for comment := range NodesOf[*syntax.Comment](file) {
			if line, _, ends := bytes.Cut(text[min(StartOf(comment), len(text)):], []byte("\n")); ends && bytes.HasSuffix(line, []byte(`\`)) {
				line[len(line)-1], again = 'x', true
			}
		}
	}
}

// NodesOf yields the nodes of one type under root.
func NodesOf[T syntax.Node](root syntax.Node) iter.Seq[T] {
	return func(yield func(T) bool) {
		for node := range syntax.Preorder(root) {
			if wanted, ok := node.(T); ok && !yield(wanted) {
				return
			}
		}
	}
}

// Has reports whether there is one.
func Has[T syntax.Node](root syntax.Node) bool {
	for range NodesOf[T](root) {
		return true
	}
	return false
}

// StartOf is where a node begins.
func StartOf(node syntax.Node) int { return int(node.Pos().Offset()) }

// EndOf is where a node ends on its own line: before any & or ;, and before the body of a here-document.
func EndOf(node syntax.Node) int {
	switch node := node.(type) {
	case *syntax.Stmt:
		end := 0
		if node.Cmd != nil {
			end = EndOf(node.Cmd)
		}
		for _, redirect := range node.Redirs {
			end = max(end, EndOf(redirect.Word))
		}
		return end
	case *syntax.BinaryCmd:
		return EndOf(node.Y)
	case *syntax.FuncDecl:
		return EndOf(node.Body)
	case *syntax.TimeClause:
		if node.Stmt != nil {
			return EndOf(node.Stmt)
		}
	}
	return int(node.End().Offset())
}

// Cut is a node's text. Code is never printed from the tree, since the printer would take the key in ${size[gpt-2]} for a sum.
func Cut(text string, node syntax.Node) string {
	to := min(EndOf(node), len(text))
	return text[min(StartOf(node), to):to]
}

// Stages are the commands of a pipeline, or the statement itself.
func Stages(stmt *syntax.Stmt) []*syntax.Stmt {
	if cmd, ok := stmt.Cmd.(*syntax.BinaryCmd); ok && (cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll) {
		return append(Stages(cmd.X), Stages(cmd.Y)...)
	}
	return []*syntax.Stmt{stmt}
}

// Literals are a command's words, with "" for each that needs the shell.
func Literals(call *syntax.CallExpr) []string {
	words := make([]string, len(call.Args))
	for i, word := range call.Args {
		words[i] = Text(word)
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

// Text is a word's, with a NUL for each expansion.
func Text(word *syntax.Word) string { return Literal(&syntax.DblQuoted{Parts: word.Parts}) }

// Literal is the text of a part of a word, with a NUL for each expansion.
func Literal(part syntax.WordPart) (text string) {
	switch part := part.(type) {
	case *syntax.Lit:
		return strings.TrimPrefix(part.Value, `\`)
	case *syntax.SglQuoted:
		return part.Value
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			text += Literal(inner)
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

// Edits at one place keep the order in which they were made. One inside a replaced stretch is dropped.
type Edits []edit

// Splice replaces a stretch.
func (e *Edits) Splice(from, to int, text string) { *e = append(*e, edit{from, to, text}) }

// Insert replaces nothing.
func (e *Edits) Insert(at int, text string) { e.Splice(at, at, text) }

// Replace replaces a node.
func (e *Edits) Replace(node syntax.Node, text string) { e.Splice(StartOf(node), EndOf(node), text) }

// Apply returns the edited text.
func (e Edits) Apply(text string) string {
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
