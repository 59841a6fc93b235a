// Package completion writes the scripts of --completion. Each is a fixed part,
// which finds where the command starts, and a part made from the option table.
package completion

import (
	"strings"

	"vramrun/internal/cli"
)

// Script returns the completion for one of the shells that --completion takes.
func Script(shell string) string {
	var entries []cli.Entry
	for _, section := range cli.Reference() {
		entries = append(entries, section.Entries...)
	}
	switch shell {
	case "zsh":
		return zsh(entries)
	case "fish":
		return fish(entries)
	default:
		return bash(entries)
	}
}

// awaitsValue is a regular expression for the words whose value is the next word, such as --mem and -qm.
func awaitsValue(entries []cli.Entry) string {
	var long []string
	var short, switches string
	for _, e := range entries {
		if e.Value == "" {
			switches += e.Short
		} else {
			long, short = append(long, e.Name), short+e.Short
		}
	}
	return "^(--(" + strings.Join(long, "|") + ")|-[" + switches + "]*[" + short + "])$"
}
