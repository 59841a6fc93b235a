package shell

import (
	"path"
	"slices"
	"strings"

	"vramrun/internal/cli"
	"vramrun/internal/launcher"
)

// Role is what a command is to a batch.
type Role int

// The roles. All but Work are housekeeping.
const (
	// Work may use a GPU. Whatever is not known to be anything else is work.
	Work Role = iota
	// SetUp changes the shell or its course, or is about the processes of this very run.
	SetUp
	// Printer: its output follows from its words and its input.
	Printer
	// Reader looks at files, the machine or the clock.
	Reader
	// Writer changes something outside the shell.
	Writer
)

// IsHarmless is true of the roles that change nothing.
func (r Role) IsHarmless() bool { return r == Printer || r == Reader }

var programs = [...]string{
	SetUp: " cd pushd popd set shopt unset shift umask ulimit alias unalias hash read mapfile readarray getopts source . trap disown" +
		" export declare typeset local readonly let module ml workon deactivate : true false break continue return exit wait" +
		" jobs fg bg kill pkill killall ps pgrep pidof pstree fuser caller times compgen stty tty ",
	Printer: " echo printf seq basename dirname pwd dirs expr bc tr yes realpath readlink tput getopt getconf env printenv which type command clear ",
	Reader: " test [ cat tac ls find grep egrep fgrep head tail wc stat file du df diff cmp comm join jq yq cut sed awk gawk sort uniq rev paste" +
		" column fold nl od xxd hexdump base64 numfmt envsubst zcat xargs ts free uptime lsof ss netstat getent tree md5sum sha1sum sha256sum" +
		" squeue sinfo sacct hostname whoami logname id groups uname arch nproc lscpu lspci lsb_release nvidia-smi gpustat top watch date uuidgen shuf" +
		" cksum sha512sum b2sum zgrep iconv fmt expand dc cal whereis ldd lsblk lsmod quota vmstat iostat mpstat sar dstat nvtop nvitop ping pv ",
	Writer: " mkdir mktemp sleep touch tee cp mv rm rmdir ln chmod chown install split truncate tar zip unzip gzip gunzip bzip2 xz zstd perl" +
		" rsync scp wget curl git pip pip3 sync mail hf huggingface-cli gdown kaggle aws gsutil rclone apt apt-get tensorboard" +
		" mkfifo mknod dd unlink rename chgrp patch dos2unix sponge pigz unrar 7z lz4 logger notify-send sendmail nc inotifywait scancel scontrol" + Elsewhere,
}

// subcommands are the second words that give a program another role.
var subcommands = []struct {
	programs, words string
	role            Role
}{
	{" printf ", " -v ", SetUp},
	{condas, " activate deactivate shell ", SetUp},
	{condas, " info list root which prefix version-name shell.bash ", Reader},
	{condas, " env init config create install ", Writer},
	{" git ", " rev-parse describe log status diff show ", Reader},
	{" pip pip3 ", " list show freeze ", Reader},
	{" openssl ", " rand ", Reader},
	{" scontrol ", " show ", Reader},
	{" uv poetry ", " sync pip venv install ", Writer},
	{" docker podman ", " build buildx pull push tag login images ps inspect logs stop kill rm rmi cp wait info version ", Writer},
	{" wandb ", " login online offline sync ", Writer},
}

const (
	// Elsewhere are the programs whose commands run outside the batch.
	Elsewhere = " screen tmux ssh sbatch qsub bsub at tsp "
	// condas have shell functions that both change the shell and run commands.
	condas = " conda mamba micromamba pyenv "
)

// Among reports whether the word is in a list that has a blank on either side of each.
func Among(list, word string) bool {
	return word != "" && !strings.Contains(word, " ") && strings.Contains(list, " "+word+" ")
}

// AnyAmong is Among for any of several words.
func AnyAmong(list string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return Among(list, word) })
}

// RoleOf takes a command's words. One that is not known is empty.
func RoleOf(command []string) Role {
	words := Unwrap(command)
	if len(words) == 0 {
		return SetUp
	}
	name, second := path.Base(words[0]), strings.Join(words[1:min(2, len(words))], "")
	operands := slices.DeleteFunc(slices.Clone(words[1:]), func(word string) bool { return strings.HasPrefix(word, "-") })
	if name == "flock" && AnyAmong(" -w --wait --timeout -E ", words) && len(operands) > 0 {
		operands = operands[1:]
	}
	for _, sub := range subcommands {
		if Among(sub.programs, name) && Among(sub.words, second) && !slices.ContainsFunc(words, func(word string) bool { return makesWrite(name, word) }) {
			return sub.role
		}
	}
	switch {
	case name == "exec" && len(words) == 1:
		return SetUp
	case len(words) == 2 && Among(" --version -V ", second):
		return Reader
	case strings.HasPrefix(name, "python") && second == "-m" && len(words) > 2 && Among(" pip venv ", words[2]):
		return Writer
	case Started(words) > 0:
		if role := RoleOf(words[Started(words):]); role != SetUp {
			return role
		}
		return Writer // as with kill
	case name == "flock" && len(operands) <= 1:
		return SetUp // it locks a descriptor of the shell's
	case name == "flock" && RoleOf(operands[1:]) != Work, Among(" uniq xxd ", name) && len(operands) > 1, path.Base(command[0]) == "time" && RoleOf(words) != Work:
		return Writer
	case words[0] != name && !Among(" /bin /usr/bin ", path.Dir(words[0])):
		return Work // a path may be the user's own program, such as ./test
	case slices.ContainsFunc(words[1:], func(word string) bool { return makesWrite(name, word) }):
		return Writer
	}
	return Role(max(0, slices.IndexFunc(programs[:], func(list string) bool { return Among(list, name) })))
}

// makesWrite is true of an argument with which a reader changes files.
func makesWrite(name, word string) bool {
	short := func(letter string) bool {
		return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.Contains(word, letter)
	}
	switch name {
	case "sed", "yq":
		return short("i") || strings.HasPrefix(word, "--in") || strings.HasPrefix(word, "w ") || strings.Contains(word, "/w ")
	case "sort", "shuf":
		return short("o") || strings.HasPrefix(word, "--output")
	case "awk", "gawk":
		return word == "inplace" || strings.Contains(word, "system(") || strings.Contains(word, "print") && strings.ContainsAny(word[strings.Index(word, "print"):], ">|")
	case "git":
		return strings.HasPrefix(word, "--output")
	case "find":
		return word == "-delete" || strings.HasPrefix(word, "-fprint")
	case "nvidia-smi":
		return word == "-f" || strings.HasPrefix(word, "--filename")
	}
	return false
}

// Started is where the words of an xargs or a find have the program that it starts, or 0.
func Started(words []string) int {
	switch path.Base(words[0]) {
	case "xargs":
		for i := 1; i < len(words); i++ {
			if Among(" -a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --process-slot-var ", words[i]) {
				i++
			} else if !strings.HasPrefix(words[i], "-") {
				return i
			}
		}
	case "find":
		return (1 + slices.IndexFunc(words, func(word string) bool { return Among(" -exec -execdir -ok ", word) })) % len(words)
	}
	return 0
}

// Unwrap leaves out the programs that only run the next, and the assignments before it.
func Unwrap(words []string) []string {
	for len(words) > 1 && IsAssignment(words[0]) {
		words = words[1:]
	}
	if len(words) > 1 && words[0] == "command" && Among(" -v -V ", words[1]) {
		return words
	}
	command, _ := launcher.Unwrap(words)
	return command
}

// IsAssignment is true of NAME=VALUE.
func IsAssignment(word string) bool {
	name, _, assigns := strings.Cut(word, "=")
	return assigns && name != "" && !strings.ContainsAny(name, "/- ")
}

// ChangesShell reports whether a command with these words is set-up that later commands depend on, or a wait.
func ChangesShell(words []string) bool {
	return Among(" cd pushd popd export readonly unset set shopt source . alias umask ulimit trap wait module ml workon ", words[0]) ||
		len(words) == 1 && words[0] == "exec" ||
		len(words) > 1 && Among(condas, words[0]) && Among(" activate deactivate ", words[1])
}

// ProgramOf is a command's program with its script or module.
func ProgramOf(command []string) string {
	words := Unwrap(command)
	name := cli.DefaultName(words)
	if at := slices.Index(words, "-m"); at > 0 && at+1 < len(words) && strings.HasPrefix(name, "python") && !strings.Contains(name, " ") {
		return name + " " + words[at+1]
	}
	return name
}
