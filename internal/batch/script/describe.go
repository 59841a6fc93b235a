package script

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/shell"
	"vramrun/internal/cli"
	"vramrun/internal/container"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// readByVramrun begin the names of the variables that the job's vramrun reads, or adds to.
const readByVramrun = "CUDA_ VRAMRUN_ LD_PRELOAD PYTHONUNBUFFERED XLA_ TF_FORCE_ PET_ MASTER_ APPTAINERENV_CUDA SINGULARITYENV_CUDA"

// describe fills in what the batch needs to run the job as the client would have.
func (s *Session) describe(j *Job, u *unit, r request) {
	words, env := r.Words[1:], withoutHooks(r.Env)
	j.Text, j.Values = u.show(r.Stage, words, env), u.shownValues()
	if inner := shell.Unwrap(words); path.Base(inner[0]) == "vramrun" {
		flags, count, err := cli.LeadingFlags(inner[1:])
		command := inner[1+count:]
		for ; len(command) > 0 && shell.IsAssignment(command[0]); command = command[1:] {
			env = env.Assign(command[:1])
		}
		j.Flags = flags
		if len(command) > 0 && err == nil {
			words = slices.Concat(words[:len(words)-len(inner)], command)
		} else {
			j.Fault, j.Status = cmp.Or(err, errors.New("its vramrun has no command")), 125
		}
	}
	j.Name, j.Commands, j.Key = s.publicName(words, u.stage(r.Stage)), [][]string{words}, j.Text
	if r.Dir != s.dir {
		j.Key += "\ncd " + s.relative(r.Dir)
	}
	j.Key += steadyOf(s.exported(env))
	j.HistoryText = j.Key + u.valuesText()
	setup := "cd " + voice.ShellWord(r.Dir) + " || exit\nunset OLDPWD\n"
	for _, entry := range s.Env {
		name, _, _ := strings.Cut(entry, "=")
		if _, kept := env.Lookup(name); !kept && syntax.ValidName(name) && !isReadByVramrun(name) {
			setup += "unset " + name + "\n"
		}
	}
	var functions []string
	for _, entry := range env {
		switch name, value, _ := strings.Cut(entry, "="); {
		case slices.Contains(s.Env, entry) && name != "OLDPWD", shell.Among(" _ SHLVL PWD SHELLOPTS BASHOPTS ", name):
		case isReadByVramrun(name):
			j.Variables = append(j.Variables, entry)
		case syntax.ValidName(name):
			setup += "export " + name + "=" + voice.ShellWord(value) + "\n"
		default:
			// A function goes as it was written, without its hooks.
			functions = append(functions, name+"="+cmp.Or(s.definitions[name], value))
		}
	}
	if functions != nil {
		words = slices.Concat([]string{"env"}, functions, words)
	}
	// The report shows the Script, which must also fit in one argument.
	const longest = 50_000
	text := voice.ShellWords(words)
	if run := container.Parse(words, env.Get); run != nil {
		text = strings.TrimPrefix(voice.ShellWords(words[:run.At])+" ", " ") + container.Prefix + voice.ShellWords(words[run.At:])
		j.Commands[0] = container.WithEngine(j.Commands[0], s.Env, env)
	}
	j.Script = "exec " + text
	if functions != nil || len(j.Script) > longest {
		setup, j.Script = setup+"set -- "+text+"\n", `exec "$@"`
	}
	j.Setup = []string{setup, r.Setup}
	s.choosePool(j)
}

// publicName uses only the words that the script spells out, since what a variable holds may be a secret. A program's name is none.
func (s *Session) publicName(words []string, st stage) string {
	words = shell.Unwrap(words)
	public := []string{words[0]}
	for _, word := range words[1:] {
		if strings.HasPrefix(word, "-") || strings.Contains(s.Text, path.Base(word)) || slices.Contains(st.public, word) {
			public = append(public, word)
		}
	}
	return cli.DefaultName(public)
}

func isReadByVramrun(name string) bool {
	return slices.ContainsFunc(strings.Fields(readByVramrun), func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// choosePool lets a job that hides every GPU run without one. Slurm chooses its GPUs itself, and is only told how many.
func (s *Session) choosePool(j *Job) {
	switch pool, set := launch.Env(j.Variables).Lookup(shell.PoolVariable); {
	case !set:
	case s.Remote:
		j.Variables = launch.Env(j.Variables).Without(shell.PoolVariable)
		if count := strings.Count(pool, ",") + 1; count > 1 {
			j.Flags = slices.Insert(j.Flags, 0, cli.Flag{Name: "gpus", Value: strconv.Itoa(count)})
		}
	case pool == "" || pool == "-1":
		s.warn(j.unit, errors.New(shell.PoolVariable+" hides every GPU here, so the job runs without one"))
		j.Variables, j.Flags = launch.Env(j.Variables).With(shell.PoolVariable, ""), append(j.Flags, cli.Flag{Name: "cpu-fallback", Value: "true"})
	}
}

// show is the step for people, with the words that one of its programs has really been given.
func (u *unit) show(stage int, words []string, env launch.Env) string {
	commands := slices.Clone(u.commands)
	if stage >= len(commands) || u.kind == opens {
		commands, stage = []command{{}}, 0
	}
	commands[stage].words = words
	var parts []string
	for i, c := range commands {
		var shown []string
		for _, assignment := range c.assignments {
			name, value, _ := strings.Cut(assignment, "=")
			if i == stage {
				value = env.Get(name)
			}
			shown = append(shown, name+"="+showWord(value))
		}
		for _, word := range c.words {
			shown = append(shown, showWord(word))
		}
		for _, redirect := range c.redirects {
			if !strings.HasSuffix(redirect[0], "&") {
				redirect[0] += " "
			}
			shown = append(shown, redirect[0]+showWord(redirect[1]))
		}
		parts = append(parts, strings.Join(shown, " "))
	}
	return strings.Join(parts, " | ")
}
