package job

import (
	"strings"
	"testing"

	"vramrun/launch"
)

func FuzzMultiplexerWords(f *testing.F) {
	for _, seed := range []string{"-L a new -d x ; ls", "-dmS a x", "-r a -p 0 -X stuff x", "-Logfile", "- -- -", "-Sa -c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		words, env := strings.Split(line, " "), launch.Env{"TMUX=/outer,1,0", "STY=1.outer"}
		if socket := tmuxSocket(append([]string{"-S", "/own", "new", ";"}, words...), env); socket != "/own" {
			t.Errorf("a later command moved the socket to %q", socket)
		}
		if tmuxSocket(words, env) != "" && tmuxSocket(append([]string{"-V"}, words...), env) != "" {
			t.Error("-V starts work")
		}
		if screenHandsOver(words, env) && screenHandsOver(append([]string{"-m"}, words...), env) && !strings.ContainsAny(line, "XQ") {
			t.Error("-m opens a window in the outer session")
		}
	})
}
