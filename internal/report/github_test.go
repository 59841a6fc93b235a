package report

import (
	"strings"
	"testing"
)

// GitHub's Markdown links such a word even with no scheme.
func TestANameInTheSummaryIsNoLink(t *testing.T) {
	if text := summary(Report{Name: "www.example.com train.py"}); !strings.Contains(text, "www&#46;example.com train.py") {
		t.Errorf("got %q", text)
	}
}
