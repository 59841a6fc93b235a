package report

import (
	"encoding/json"
	"testing"
)

func TestJSONSpellsOutWhatATerminalWouldActOn(t *testing.T) {
	const name = "é<\u009b\x7f\u202e\U000e0001\n"
	text, err := JSONLine(name)
	var back string
	if err != nil || json.Unmarshal(text, &back) != nil || back != name || string(text) != `"é<\u009b\u007f\u202e\udb40\udc01\n"`+"\n" {
		t.Errorf("got %q, %v", text, err)
	}
}
