package jobsfile

import (
	"fmt"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"vramrun/internal/voice"
)

// decode returns the file's text with LF line ends. Bytes that are not UTF-8
// stay as they are, since they do no harm in a comment.
func decode(content []byte) (string, error) {
	text, _, _ := transform.String(encoding.BOMOverride(transform.Nop), string(content)) // it replaces what it can't decode
	// CR CR LF is what CRLF becomes when it is converted a second time. DOS ends a file with Ctrl-Z.
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(strings.TrimSuffix(text, "\x1a"))
	if before, _, binary := strings.Cut(text, "\x00"); binary {
		return "", voice.WithHint(fmt.Errorf("it is not text: line %d has a NUL byte", 1+strings.Count(before, "\n")),
			"save it as plain text, in UTF-8")
	}
	return text, nil
}

// isBlank includes what an editor shows as blank, and the byte-order mark that joining two files leaves inside one.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }
