package completion

import (
	_ "embed" // For the script.
	"fmt"
	"strings"

	"vramrun/internal/cli"
	"vramrun/internal/voice"
	"vramrun/watch"
)

//go:embed vramrun.bash
var bashScript string

func bash(entries []cli.Entry) string {
	var names []string
	var cases strings.Builder
	for _, e := range entries {
		names = append(names, "--"+e.Name)
		if action := bashAction(e); action != "" {
			fmt.Fprintf(&cases, "\t%s) %s ;;\n", strings.Join(e.Spellings(), " | "), action)
		}
	}
	return strings.NewReplacer(
		"@OPTIONS@", strings.Join(names, " "),
		"@AWAITS_VALUE@", awaitsValue(entries),
		"\t# @VALUES@\n", cases.String(),
	).Replace(bashScript)
}

func bashAction(e cli.Entry) string {
	switch {
	case e.Choices != nil:
		return `_vramrun_offer "$2" ` + voice.ShellWord(strings.Join(e.Choices, " "))
	case e.Value == "KINDS":
		return `_vramrun_offer_list "$2" ` + voice.ShellWord(strings.Join(watch.KindNames(), " "))
	case e.Value == "FILE":
		return "compopt -o default"
	case e.Value == "DIR":
		return "compopt -o dirnames"
	default:
		return ""
	}
}
