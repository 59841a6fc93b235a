package jobsfile

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// unknown stands for a part of a word that only the shell can work out. No file holds one.
const unknown = "\x00"

type lookup func(name string) (string, bool)

func wordsOf(call *syntax.CallExpr, variables lookup) []string {
	words := make([]string, len(call.Args))
	for i, word := range call.Args {
		words[i] = valueOf(word, variables)
	}
	return words
}

// valueOf expands quotes, escapes, ~/ and plain variables. The parser's own
// expand package would do more, but at a cost to the start of every vramrun.
func valueOf(word *syntax.Word, variables lookup) string {
	if word == nil || len(word.Parts) == 0 {
		return ""
	}
	value := expand(word.Parts, false, variables)
	if first, ok := word.Parts[0].(*syntax.Lit); ok && strings.HasPrefix(first.Value, "~") {
		home, set := variables("HOME")
		if !set || !strings.HasPrefix(first.Value, "~/") {
			home = unknown
		}
		return home + value[1:]
	}
	return value
}

func expand(parts []syntax.WordPart, quoted bool, variables lookup) string {
	var out strings.Builder
	for _, part := range parts {
		text := unknown
		switch part := part.(type) {
		case *syntax.Lit:
			text = unescape(part.Value, quoted)
		case *syntax.SglQuoted:
			if !part.Dollar {
				text = part.Value
			}
		case *syntax.DblQuoted:
			text = expand(part.Parts, true, variables)
		case *syntax.ParamExp:
			if part.Param == nil || !part.Short && int(part.End().Offset()-part.Pos().Offset()) != len("${}")+len(part.Param.Value) {
				break
			}
			// Outside quotes, the shell would make more words, or none, of some values.
			if value, set := variables(part.Param.Value); set && (quoted || value != "" && !strings.ContainsAny(value, " \t\n")) {
				text = value
			}
		}
		out.WriteString(text)
	}
	return out.String()
}

func unescape(text string, quoted bool) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("\\\"$`", text[i+1]) >= 0) {
			i++
		}
		out.WriteByte(text[i])
	}
	return out.String()
}
