package job

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestNoValueIsKeptFromAShellsText(t *testing.T) {
	for text, want := range map[string]string{
		"cd x; A=secret prog lr=1": "cd x; A=… prog lr=1", "A='a secret' prog": "A=…",
	} {
		if got := KeptCommand([]string{"sh", "-c", text})[2]; got != want {
			t.Errorf("%q is kept as %q, want %q", text, got, want)
		}
	}
}

func TestWhatTheHistoryKeepsOfACommand(t *testing.T) {
	for typed, want := range map[string]string{
		"python train.py lr=0.1":                 "python train.py lr=0.1",
		"nohup env A=secret python train.py b=1": "nohup env A=… python train.py b=1",
		"vramrun -m 1G A=secret prog":            "vramrun -m 1G A=… prog",
		"python train.py --out=\x00/x":           "python train.py --out=…/x",
	} {
		if got := strings.Join(KeptCommand(strings.Fields(typed)), " "); got != want {
			t.Errorf("%q is kept as %q, want %q", typed, got, want)
		}
	}
	if got := strings.Join(KeptCommand([]string{"a", strings.Repeat("é", longestKept), "b"}), " "); len(got) > longestKept+len("…") || !utf8.ValidString(got) || !strings.HasSuffix(got, "é…") {
		t.Errorf("a long one is kept as %d bytes that end in %q", len(got), got[len(got)-8:])
	}
}

func FuzzKeptCommand(f *testing.F) {
	f.Add("cd x;", "prog --lr 1")
	f.Add("A='x y'", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "s3cret"
		kept := strings.Join(KeptCommand([]string{"sh", "-c", before + " TOKEN=" + secret + " " + after}), " ")
		if len(kept) > longestKept+len("…") || strings.Contains(kept, secret) && !strings.Contains(before+after, secret) {
			t.Errorf("kept %q", kept)
		}
	})
}
