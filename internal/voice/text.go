package voice

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable spells out whatever a terminal would act on instead of showing.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		text = text[size:]
	}
	// GitHub's runner acts on this anywhere in a line.
	return strings.ReplaceAll(out.String(), "##[", `##\x5b`)
}

// Wrap breaks printable text into lines of this many columns, between words.
func Wrap(text string, columns int) []string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && Width(lines[last]+" "+word) <= columns {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// Clip shortens printable text to fit this many terminal columns.
func Clip(text string, columns int) string {
	used, cut := 0, 0
	for offset, r := range text {
		if used < columns {
			cut = offset
		}
		if used += runeWidth(r); used > columns {
			return text[:cut] + "…"
		}
	}
	return text
}

// Width is the terminal columns that printable text takes, at most.
func Width(text string) int {
	width := 0
	for _, r := range text {
		width += runeWidth(r)
	}
	return width
}

// runeWidth takes every character past the alphabets as wide. Exact tables
// would cost every launch their start-up, to save a rare name a column.
func runeWidth(r rune) int {
	if r >= firstWideRune && !unicode.In(r, narrowSymbols) {
		return 2
	}
	return 1
}

const firstWideRune = 0x1100

// narrowSymbols are Latin and Greek extensions, punctuation and block elements.
var narrowSymbols = &unicode.RangeTable{R16: []unicode.Range16{
	{Lo: 0x1e00, Hi: 0x206f, Stride: 1},
	{Lo: 0x2500, Hi: 0x259f, Stride: 1},
}}

// Count writes "1 GPU" or "2 GPUs".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List joins items as prose, naming at most the first few.
func List(items []string, most int) string {
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}

// Ordinal writes "1st", "2nd", "11th".
func Ordinal(n int) string {
	suffix := "th"
	if last := n % 10; last >= 1 && last <= 3 && n/10%10 != 1 {
		suffix = []string{"st", "nd", "rd"}[last-1]
	}
	return strconv.Itoa(n) + suffix
}

// ShellWord quotes text as one word of a script.
func ShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
