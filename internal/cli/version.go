package cli

import (
	"cmp"
	"runtime/debug"
)

// Release is the version without the commit.
const Release = "0.2.0"

// commit is set by the linker.
var commit string

// Version is the line that --version prints.
func Version() string {
	if id := cmp.Or(commit, stampedCommit()); id != "" {
		return "vramrun " + Release + " (" + id + ")"
	}
	return "vramrun " + Release
}

// stampedCommit is what a plain go build in a clone records.
func stampedCommit() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	const shortLength = 7
	var id, suffix string
	for _, s := range info.Settings {
		switch {
		case s.Key == "vcs.revision":
			id = s.Value[:min(shortLength, len(s.Value))]
		case s.Key == "vcs.modified" && s.Value == "true":
			suffix = "-dirty"
		}
	}
	return id + suffix
}
