package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON encodes a document, indented, with a final newline.
func JSON(document any) ([]byte, error) { return encode(document, "  ") }

// PrintJSON writes a document to stdout.
func PrintJSON(document any) error {
	text, err := JSON(document)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}

// WriteJSON is Write for a report, which holds a command's words. So the file is private, even if the one that it replaces was not.
func (t *Target) WriteJSON(document any) error {
	content, err := JSON(document)
	if err != nil {
		return err
	}
	return t.finish(func() error { return t.write(content, OthersMode) })
}

// JSONLine encodes a document on one line.
func JSONLine(document any) ([]byte, error) { return encode(document, "") }

// encode also escapes what JSON allows but a terminal would act on.
func encode(document any, indent string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(document)
	safe := make([]byte, 0, text.Len())
	for _, r := range text.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe, err
}
