package job

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"vramrun/internal/voice"
	"vramrun/launch"
)

// checkMultiplexer refuses a tmux or screen command that would start work in a running server. That work
// would be the server's child and have its environment, so it would run on any GPU, with no booking.
func (s Spec) checkMultiplexer() error {
	var server, ownServer string
	switch filepath.Base(s.Path) {
	case "tmux":
		if socket := tmuxSocket(s.Command[1:], s.Env); socket != "" && listening(socket) {
			server, ownServer = "the tmux server that is running at "+socket, "tmux -L NAME new"
		}
	case "screen":
		if screenHandsOver(s.Command[1:], s.Env) {
			server, ownServer = "a screen session that it does not start", "screen -dm"
		}
	}
	if server == "" {
		return nil
	}
	return voice.WithHint(fmt.Errorf("the command would hand its work to %s, where it would run outside the booking", server),
		"use `vramrun --detach` in its place, or put vramrun inside the command that it runs, or start a new server with `%s`", ownServer)
}

// tmuxSocket is the socket of the server in which these arguments start work, or "" if they start none.
func tmuxSocket(args []string, env launch.Env) string {
	flags := pflag.NewFlagSet("tmux", pflag.ContinueOnError)
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	for letter := range strings.SplitSeq("2CDdlNqUuv", "") {
		flags.BoolP(letter, letter, false, "")
	}
	value := func(letter string) *string { return flags.StringP(letter, letter, "", "") }
	label, path, _, _ := value("L"), value("S"), value("f"), value("T")
	// Any other option is a mistake, or is -V or -c, which runs its command in the client.
	if flags.Parse(args) != nil || !tmuxStartsWork(flags.Args()) {
		return ""
	}
	inside, _, _ := strings.Cut(env.Get("TMUX"), ",")
	if *path != "" || *label == "" && inside != "" {
		return cmp.Or(*path, inside)
	}
	dir := env.Get("TMUX_TMPDIR")
	if _, err := os.Stat(dir); err != nil {
		dir = "/tmp"
	}
	return filepath.Join(dir, fmt.Sprint("tmux-", os.Getuid()), cmp.Or(*label, "default"))
}

// tmuxStartsWork takes commands that end in semicolons. With none, tmux makes a session.
func tmuxStartsWork(words []string) bool {
	names := strings.Fields(`new-session new-window neww new-pane newp split-window splitw split-pane splitp respawn-pane respawnp respawn-window respawnw
		run-shell if-shell send-keys paste-buffer pasteb pipe-pane pipep display-popup popup source-file`)
	for i, word := range words {
		isName := i == 0 || strings.HasSuffix(words[i-1], ";") && !strings.HasSuffix(words[i-1], `\;`)
		word = strings.TrimSuffix(word, ";")
		// A name may be cut short, but "display" is display-message.
		if isName && word != "" && word != "display" && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, word) }) {
			return true
		}
	}
	return len(words) == 0
}

// listening tells a server's socket from one that a dead server has left.
func listening(path string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	err = unix.Connect(fd, &unix.SockaddrUnix{Name: path})
	return err == nil || errors.Is(err, unix.EAGAIN)
}

// screenHandsOver reports whether screen would send work to a session with -X, or open a window in the one that it runs in.
func screenHandsOver(args []string, env launch.Env) bool {
	given := "" // the options' letters
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		letters := args[0][1:]
		if args = args[1:]; letters == "-" {
			break
		}
		for ; letters != ""; letters = letters[1:] {
			letter, skip := letters[0], false
			switch given += letters[:1]; {
			case strings.HasPrefix(letters, "ls"), strings.HasPrefix(letters, "li"), strings.ContainsRune("-vw", rune(letter)):
				return false // it lists, wipes, or prints its version or its help
			case letters == "Logfile", strings.ContainsRune("cep", rune(letter)):
				skip, letters = letters == "Logfile" || len(letters) == 1, letters[:1] // or the rest of the word is the value
			case strings.ContainsRune("hksStT", rune(letter)):
				skip = true
			case strings.ContainsRune("rRx", rune(letter)) && !strings.Contains(given, "S") && len(args) > 0 && !strings.HasPrefix(args[0], "-"):
				skip, given = true, given+"S" // a session's name
			}
			if skip && len(args) > 0 {
				args = args[1:]
			}
		}
	}
	if strings.ContainsAny(given, "XQ") {
		return len(args) > 0 && slices.Contains(strings.Fields("screen exec stuff paste process eval at source backtick"), args[0])
	}
	// -m and -S make a new session. The others only attach or detach, except that -R falls back on a new window.
	return env.Get("STY") != "" && !strings.ContainsAny(given, "mS") && (strings.Contains(given, "R") || !strings.ContainsAny(given, "rxdD"))
}
