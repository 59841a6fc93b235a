package completion

import (
	_ "embed" // For the script.
	"fmt"
	"strings"

	"vramrun/internal/cli"
	"vramrun/internal/voice"
	"vramrun/watch"
)

//go:embed vramrun.zsh
var zshScript string

func zsh(entries []cli.Entry) string {
	var specs strings.Builder
	escape := strings.NewReplacer("[", `\[`, "]", `\]`, ":", `\:`)
	for _, e := range entries {
		for _, name := range e.Spellings() {
			value := ""
			if e.Value != "" {
				value = ":" + e.Value + ":" + zshAction(e)
				if strings.HasPrefix(name, "--") {
					name += "="
				} else {
					name += "+"
				}
			}
			// Any option may be repeated.
			fmt.Fprintf(&specs, "\t\t%s\n", voice.ShellWord("*"+name+"["+escape.Replace(e.Help)+"]"+value))
		}
	}
	return strings.NewReplacer("@AWAITS_VALUE@", awaitsValue(entries), "\t\t# @OPTIONS@\n", specs.String()).Replace(zshScript)
}

func zshAction(e cli.Entry) string {
	switch {
	case e.Choices != nil:
		return "(" + strings.Join(e.Choices, " ") + ")"
	case e.Value == "KINDS":
		return "_values -s , finding " + strings.Join(watch.KindNames(), " ")
	case e.Value == "FILE":
		return "_files"
	case e.Value == "DIR":
		return "_files -/"
	default:
		return " "
	}
}
