package jobsfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"vramrun/internal/voice"
)

const byteOrderMark = '\ufeff'

// decode returns the file's text with LF line ends. Bytes that are not UTF-8
// stay as they are, since they do no harm in a comment.
func decode(content []byte) (string, error) {
	text := string(content)
	if order := utf16Order(content); order != nil {
		if len(content)%2 != 0 {
			return "", errors.New("it is UTF-16 text that stops in the middle of a character")
		}
		units := make([]uint16, len(content)/2)
		for i := range units {
			units[i] = order.Uint16(content[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	// CR CR LF is what CRLF becomes when it is converted a second time. DOS ends a file with Ctrl-Z.
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(strings.TrimSuffix(text, "\x1a"))
	if before, _, binary := strings.Cut(text, "\x00"); binary {
		return "", voice.WithHint(fmt.Errorf("it is not text: line %d has a NUL byte", 1+strings.Count(before, "\n")),
			"save it as plain text, in UTF-8")
	}
	return text, nil
}

// utf16Order is nil for any other encoding. Without a mark, UTF-16 shows in the NUL of its first character.
func utf16Order(content []byte) binary.ByteOrder {
	switch {
	case len(content) < 2:
		return nil
	case bytes.HasPrefix(content, []byte{0xff, 0xfe}), content[0] != 0 && content[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xfe, 0xff}), content[0] == 0 && content[1] != 0:
		return binary.BigEndian
	default:
		return nil
	}
}

// isBlank includes what an editor shows as blank, and the mark that joining two files leaves inside one.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark || r == '\u200b' }
