package cli

import (
	"path/filepath"
	"slices"
	"strings"
)

var (
	interpreters = []string{
		"python", "pypy", "ipython", "torchrun", "accelerate", "deepspeed", "uv", "poetry", "conda", "mpirun",
		"bash", "sh", "dash", "zsh", "julia", "Rscript", "node", "lua", "luajit", "perl", "ruby",
	}
	scriptExtensions = []string{".py", ".ipynb", ".sh", ".jl", ".R", ".js", ".lua", ".pl", ".rb"}
)

// DefaultName is the base names of the program and its script. Other users see
// it, so no other argument may get in: one could be a token.
func DefaultName(command []string) string {
	if len(command) == 0 {
		return ""
	}
	name := filepath.Base(command[0])
	if slices.Contains(interpreters, strings.TrimRight(name, "0123456789.")) {
		if script := scriptOf(command[1:]); script != "" {
			name += " " + script
		}
	}
	return strings.ToValidUTF8(name[:min(len(name), longestName)], "")
}

func scriptOf(args []string) string {
	for _, arg := range args {
		isOption := strings.HasPrefix(arg, "-")
		switch {
		case isOption && !strings.HasPrefix(arg, "--") && strings.ContainsAny(arg, "cem"), arg == "--module":
			return "" // inline code or a module: the rest is its arguments
		case !isOption && !strings.ContainsAny(arg, "=\n") && slices.Contains(scriptExtensions, filepath.Ext(arg)):
			return filepath.Base(arg)
		}
	}
	return ""
}
