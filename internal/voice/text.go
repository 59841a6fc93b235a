package voice

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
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

// terminal measures text the same way in every locale.
var terminal = runewidth.Condition{StrictEmojiNeutral: true}

// Clip shortens printable text to fit this many terminal columns.
func Clip(text string, columns int) string {
	// Combining marks take no columns, so another user's text could otherwise be of any length.
	const bytesPerColumn = 16
	if most := bytesPerColumn * max(columns, 0); len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return terminal.Truncate(text, columns, "…")
}

// Width is the terminal columns that printable text takes.
func Width(text string) int { return terminal.StringWidth(text) }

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

// ShellWords writes a command as it would be typed, with quotes only where a shell needs them.
func ShellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; word == "" || strings.ContainsAny(word, " \t\n\"'\\$`&|;<>()[]{}*?!#~") {
			quoted[i] = ShellWord(word)
		}
	}
	return strings.Join(quoted, " ")
}

// ShellWord quotes text as one word of a script.
func ShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Invocation says what was run and where, with ~ for the home directory.
func Invocation(words []string, dir string) string {
	if rest, err := filepath.Rel(os.Getenv("HOME"), dir); err == nil && filepath.IsLocal(rest) && os.Getenv("HOME") != "/" {
		dir = filepath.Join("~", rest)
	}
	return strings.TrimSpace(ShellWords(words) + " in " + dir)
}
