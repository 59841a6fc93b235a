package completion

import (
	_ "embed" // For the script.
	"fmt"
	"strings"

	"vramrun/internal/cli"
	"vramrun/internal/voice"
	"vramrun/watch"
)

//go:embed vramrun.fish
var fishScript string

func fish(entries []cli.Entry) string {
	var text strings.Builder
	text.WriteString(strings.ReplaceAll(fishScript, "@AWAITS_VALUE@", awaitsValue(entries)))
	for _, e := range entries {
		text.WriteString("complete -c vramrun -n __vramrun_in_options")
		if e.Short != "" {
			text.WriteString(" -s " + e.Short)
		}
		fmt.Fprintf(&text, " -l %s%s -d %s\n", e.Name, fishAction(e), voice.ShellWord(e.Help))
	}
	return text.String()
}

func fishAction(e cli.Entry) string {
	switch {
	case e.Choices != nil:
		return " -x -a " + voice.ShellWord(strings.Join(e.Choices, " "))
	case e.Value == "KINDS":
		return " -x -a " + voice.ShellWord("(__vramrun_list "+strings.Join(watch.KindNames(), " ")+")")
	case e.Value == "FILE":
		return " -r -F"
	case e.Value == "DIR":
		return " -x -a " + voice.ShellWord("(__fish_complete_directories (__vramrun_value))")
	case e.Value != "":
		return " -x"
	default:
		return ""
	}
}
