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
	"vramrun/launch"
)

const (
	shells = " bash sh dash "
	// longestScript is where a file is more likely an installer with its payload.
	longestScript = 16 << 20
	shimsDir      = "bin"
)

// childShell returns the words that run a shell's script with hooks, or nil if the command is no such thing.
func (h *hook) childShell(words []string) []string {
	var options []string
	r, args, program := h.request("shell"), words[1:], path.Base(words[0])
	if !shell.Among(shells, program) {
		// An installed program is one job, even if a shell script starts it.
		if !strings.Contains(words[0], "/") && path.Ext(program) != ".sh" || strings.HasPrefix(program, "python") || path.Base(path.Dir(words[0])) == "bin" && path.Ext(program) != ".sh" {
			return nil
		}
		var err error
		if r.Name, err = launch.Resolve(words[0], h.base.Env); err != nil {
			return nil
		}
		r.Text = readScript(r.Name)
		if line, isScript := strings.CutPrefix(strings.SplitN(r.Text, "\n", 2)[0], "#!"); isScript {
			interpreter := shell.Unwrap(append(strings.Fields(line), ""))
			if !shell.Among(shells, path.Base(interpreter[0])) {
				return nil
			}
			options = interpreter[1 : len(interpreter)-1]
		}
	} else {
		inline, fromStdin := false, false
		for ; len(args) > 0 && strings.IndexAny(args[0], "-+") == 0; args = args[1:] {
			option := args[0]
			if !strings.HasPrefix(option, "--") {
				inline, fromStdin = inline || strings.Contains(option, "c"), fromStdin || strings.Contains(option, "s")
				option = strings.NewReplacer("c", "", "s", "").Replace(option)
			}
			if len(option) > 1 && option != "--" {
				options = append(options, option)
			}
			if strings.HasSuffix(strings.ToLower(option), "o") && len(args) > 1 {
				args, options = args[1:], append(options, args[1])
			}
		}
		switch {
		case shell.AnyAmong(" --version --help -n ", options), inline && len(args) == 0:
			return words
		case inline:
			r.Text, args = args[0]+"\n", args[1:]
		case len(args) == 0 || fromStdin:
			r.Text, args = readScript("/dev/stdin")+"\n", slices.Insert(args, 0, words[0])
		default:
			r.Name, r.Text, args = args[0], readScript(args[0]), args[1:]
			if _, err := os.Stat(r.Name); err == nil && r.Text == "" || err != nil && h.place.Preview {
				r.Text = "\n"
			}
		}
	}
	if r.Text == "" {
		return nil
	}
	answer := h.ask(r)
	if answer.Unreadable {
		return nil
	}
	if r.Name != "" {
		args = slices.Insert(args, 0, r.Name)
	}
	return slices.Concat([]string{h.base.Env.Get(bashVariable)}, options, []string{"-c", answer.Code}, args)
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
		text := fmt.Sprintf("#!%s\nexec \"$%s\" %s shim %s \"$@\"\n", h.base.Env.Get(bashVariable), programVariable, Flag, shell.Join([]string{dir, program}))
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
	for _, name := range strings.FieldsFunc(strings.Join(words[1:], " ")+shells+"python python3 env nohup", func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`'";&|()`, r) }) {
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
