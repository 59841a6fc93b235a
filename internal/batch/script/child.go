package script

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"vramrun/internal/batch/shell"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
)

const (
	shells = " bash sh dash "
	// longestScript is where a file is more likely an installer with its payload.
	longestScript = 16 << 20
	shimsDir      = "bin"
)

// childScript is what a shell is to run. Its name is "" unless it is a file's.
type childScript struct {
	name, text    string
	options, args []string
}

// childShell returns the words that run a shell's script with hooks, or nil if the command is no such thing.
func (h *hook) childShell(words []string) []string {
	var child childScript
	if shell.Among(shells, path.Base(words[0])) {
		var runs bool
		if child, runs = h.scriptOfShell(words); !runs {
			return words
		}
	} else {
		child = h.scriptOfProgram(words)
	}
	if child.text == "" {
		return nil
	}
	r := h.request("shell")
	r.Name, r.Text = child.name, child.text
	answer := h.ask(r)
	if answer.Unreadable {
		return nil
	}
	if child.name != "" {
		child.args = slices.Insert(child.args, 0, child.name)
	}
	return slices.Concat([]string{h.base.Env.Get(bashVariable)}, child.options, []string{"-c", answer.Code}, child.args)
}

// scriptOfProgram is zero unless the program is a shell script. An installed program is one job, even if it is such a script.
func (h *hook) scriptOfProgram(words []string) childScript {
	isInstalled := !strings.Contains(words[0], "/") && path.Ext(words[0]) != ".sh" || strings.HasPrefix(path.Base(words[0]), "python")
	name, err := launch.Resolve(words[0], h.base.Env)
	if isInstalled || err != nil {
		return childScript{}
	}
	child := childScript{name: name, text: readScript(name), args: words[1:]}
	if line, found := strings.CutPrefix(strings.SplitN(child.text, "\n", 2)[0], "#!"); found {
		interpreter := shell.Unwrap(append(strings.Fields(line), ""))
		if !shell.Among(shells, path.Base(interpreter[0])) {
			return childScript{}
		}
		child.options = interpreter[1 : len(interpreter)-1]
	}
	return child
}

// scriptOfShell reads a shell's own arguments. Runs is unset if those have it run nothing.
func (h *hook) scriptOfShell(words []string) (child childScript, runs bool) {
	args, inline, fromStdin := words[1:], false, false
	for ; len(args) > 0 && strings.IndexAny(args[0], "-+") == 0; args = args[1:] {
		option := args[0]
		if !strings.HasPrefix(option, "--") {
			inline, fromStdin = inline || strings.Contains(option, "c"), fromStdin || strings.Contains(option, "s")
			option = strings.NewReplacer("c", "", "s", "").Replace(option)
		}
		if len(option) > 1 && option != "--" {
			child.options = append(child.options, option)
		}
		if strings.HasSuffix(strings.ToLower(option), "o") && len(args) > 1 {
			args, child.options = args[1:], append(child.options, args[1])
		}
	}
	switch {
	case shell.AnyAmong(" --version --help -n ", child.options), inline && len(args) == 0:
		return child, false
	case inline:
		child.text, child.args = args[0]+"\n", args[1:]
	case len(args) == 0 || fromStdin:
		child.text, child.args = readScript("/dev/stdin")+"\n", slices.Insert(args, 0, words[0])
	default:
		child.name, child.text, child.args = args[0], readScript(args[0]), args[1:]
		if child.text == "" && h.place.Preview {
			child.text = "\n" // a step that the preview has left out may make it
		}
	}
	return child, true
}

// readScript is "" for what can't be read, or is no text.
func readScript(name string) string {
	file := os.Stdin
	if name != "/dev/stdin" {
		var err error
		if file, err = os.Open(name); err != nil {
			return ""
		}
		defer file.Close()
	}
	const beginning = 512
	content, _ := io.ReadAll(io.LimitReader(file, beginning)) // a directory has none
	if !bytes.Contains(content, []byte{0}) {
		rest, _ := io.ReadAll(io.LimitReader(file, longestScript))
		if content = append(content, rest...); len(rest) < longestScript && !bytes.Contains(rest, []byte{0}) {
			return normalize(content)
		}
	}
	return ""
}

// startsOthers is true of a program that is given GPU commands to start.
func startsOthers(words []string) bool {
	return path.Base(words[0]) == "parallel" || shell.Started(words) > 0 && shell.RoleOf(words) == shell.Work
}

// withShims puts a shim in the way of every program that the words name, and of the shell that may start others.
func (h *hook) withShims(words []string) []string {
	dir := filepath.Join(filepath.Dir(h.place.Files), shimsDir, filepath.Base(h.place.Files))
	write := func(name, program string) string {
		// Another shell would drop the exported functions.
		text := fmt.Sprintf("#!%s\nexec \"$%s\" %s shim %s \"$@\"\n", h.base.Env.Get(bashVariable), programVariable, Flag, voice.ShellWords([]string{dir, program}))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), report.PrivateDirMode); err != nil {
			fmt.Fprintln(os.Stderr, "vramrun:", err)
			os.Exit(126)
		}
		return filepath.Join(dir, name)
	}
	_ = os.MkdirAll(dir, report.PrivateDirMode) // writing tells
	words = slices.Clone(words)
	if at := shell.Started(words); at > 0 && strings.Contains(words[at], "/") && !strings.Contains(words[at], "{}") {
		words[at] = write(".program", words[at])
	}
	separates := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`'";&|()`, r) }
	for _, name := range strings.FieldsFunc(strings.Join(words[1:], " ")+shells+"python python3 env nohup", separates) {
		if _, err := launch.Resolve(name, h.base.Env); err == nil && !strings.Contains(name, "/") && shell.RoleOf([]string{name, "python"}) == shell.Work {
			write(name, name)
		}
	}
	h.base.Env = h.base.Env.With("PATH", dir+":"+h.base.Env.Get("PATH")).With("PARALLEL_SHELL", filepath.Join(dir, "bash"))
	return words
}

// shim runs its program as the one statement of a script, and so as a step.
func (h *hook) shim(dir string, words []string) launch.Status {
	h.base.Env = h.base.Env.Without("PARALLEL_SHELL").With("PATH", strings.Replace(h.base.Env.Get("PATH"), dir+":", "", 1))
	if child := h.childShell(words); child != nil {
		return h.replace(child)
	}
	return h.replace(h.childShell(append([]string{"bash", "-c", `"$@"`, "bash"}, words...)))
}
