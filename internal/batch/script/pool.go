package script

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/cli"
	"vramrun/internal/voice"
)

func hidesAll(pool string) bool { return pool == "" || pool == "-1" }

func poolWords(words []string) []int { return assignedWords(words, PoolVariable) }

// assignedWords are the places where an env or a vramrun sets a variable.
func assignedWords(words []string, name string) (places []int) {
	sets := false
	for i, word := range words {
		if sets = sets || among(" env vramrun ", path.Base(word)); sets && strings.HasPrefix(word, name+"=") {
			places = append(places, i)
		}
	}
	return places
}

// notePool takes the assignments that the command gets, of which the last counts.
func (p *planner) notePool(stmt *syntax.Stmt, c command, assignments []string) {
	places := poolWords(c.words)
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(places) > len(poolWords(literals(call))) {
		p.refuse("%s from a variable, which would move the command off its booked GPU", excerpt(c.words[places[0]]))
	}
	for _, place := range places {
		assignments = append(assignments, c.words[place])
	}
	var pool *string
	for _, assignment := range assignments {
		if value, found := strings.CutPrefix(assignment, PoolVariable+"="); found {
			if pool = &value; slices.Contains(c.written, value) || strings.ContainsAny(value, "$`") {
				p.warn("%s is known only as the job runs, so the job gets any GPU that has room", excerpt(assignment))
				pool = nil
			}
		}
	}
	p.checkInnerPool(c)
	switch d := p.job; {
	case pool == nil || hidesAll(*pool):
		d.needsGPU = d.needsGPU || pool == nil
	case d.pool != nil && *d.pool != *pool:
		p.refuse("one job whose commands have %s=%s and then %s", PoolVariable, *d.pool, *pool)
	default:
		d.pool, d.needsGPU = pool, true
	}
}

// checkPoolRead warns of a command whose words read a pool that the script has set.
func (p *planner) checkPoolRead(stmt *syntax.Stmt) {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || !slices.Contains(reads(&syntax.Stmt{Cmd: &syntax.CallExpr{Args: call.Args}, Redirs: stmt.Redirs}), PoolVariable) {
		return
	}
	if pool := p.askOne(`__vramrun_give "${` + PoolVariable + `-}"`); pool != "" && PoolVariable+"="+pool != p.inheritedPool {
		p.warn("in a job, $%s is the GPUs that it has booked; for the script's own value, copy that to another variable first", PoolVariable)
	}
}

// notePrintedPool is for text that sets the pool, as in a script that this one writes.
func (p *planner) notePrintedPool(stmt *syntax.Stmt, words []string) {
	prints := len(words) > 0 && among(" echo printf ", words[0]) && strings.Contains(strings.Join(words, " "), PoolVariable+"=")
	for _, redirect := range stmt.Redirs {
		if redirect.Hdoc != nil || redirect.Op == syntax.WordHdoc {
			prints = prints || strings.Contains(p.source.cut(cmp.Or(redirect.Hdoc, redirect.Word)), PoolVariable+"=")
		}
	}
	p.job.printsPool = p.job.printsPool || prints
	for _, redirect := range stmt.Redirs {
		if prints && writesFile(redirect) {
			p.pinned[p.absolute(strings.Join(p.expand(&syntax.CallExpr{Args: []*syntax.Word{redirect.Word}}, false).words, " "))] = true
		}
	}
}

// checkInnerPool refuses a shell that the job starts, if that picks its own GPUs. Its code is out of our reach.
func (p *planner) checkInnerPool(c command) {
	if words, _ := Unwrap(c.words); p.job.printsPool && among(shellNames, path.Base(words[0])) && len(operandsOf(words)) == 0 {
		p.refuse("%s in the text that %s reads, which would move the command off its booked GPU", PoolVariable, excerpt(words[0]))
	}
	inShell := false
	for i, word := range c.words {
		if word == PoolVariable && i > 0 && c.words[i-1] == "-u" {
			p.refuse("`env -u %s`, which would take the command off its booked GPU", PoolVariable)
		}
		if inShell && strings.Contains(word, PoolVariable+"=") && strings.Contains(word, " ") {
			p.refuse("%s in %s, which would move the command off its booked GPU", PoolVariable, excerpt(word))
		}
		if strings.HasSuffix(word, ".sh") && (inShell || i == 0 || among(" nohup time ", c.words[i-1])) &&
			(p.pinned[p.absolute(word)] || picksGPUs(p.readFile(p.absolute(word)))) {
			p.fail(voice.WithHint(fmt.Errorf("%s sets %s, which would move its commands off their booked GPU", excerpt(word), PoolVariable),
				"remove that from it; to keep to those GPUs, put it before the command here"))
		}
		inShell = inShell || among(shellNames, path.Base(word))
	}
}

// picksGPUs is false for a file that works its GPUs out from those that it is given.
func picksGPUs(file *source) bool {
	if file == nil {
		return false
	}
	given := false
	for assign := range nodesOf[*syntax.Assign](file.file) {
		given = given || slices.Contains(reads(assign), PoolVariable)
		if assign.Name != nil && assign.Name.Value == PoolVariable && assign.Value != nil && namesGPUs(assign.Value, "") && !given {
			return true
		}
	}
	return false
}

// namesGPUs is false for a value that plainly hides them all.
func namesGPUs(word *syntax.Word, prefix string) bool {
	return !hidesAll(strings.TrimPrefix(literal(&syntax.DblQuoted{Parts: word.Parts}), prefix))
}

// takeOptions gives the job its pool, and the options of a vramrun that begins its commands.
func (p *planner) takeOptions(job *Job, d *draft) {
	if d.pool != nil {
		job.Variables = append(job.Variables, PoolVariable+"="+*d.pool)
	} else if !d.chore && !d.needsGPU {
		p.warn("%s hides every GPU here, so the job runs without one", PoolVariable)
		job.Variables, job.Flags = append(job.Variables, PoolVariable+"="), []cli.Flag{{Name: "cpu-fallback", Value: "true"}}
	}
	if len(d.prefixed) == 0 {
		return
	}
	words, _ := Unwrap(d.prefixed[0])
	flags, count, err := cli.LeadingFlags(words[1:])
	if err != nil {
		p.fail(err)
		return
	}
	command, _ := Unwrap(append([]string{"env"}, words[1+count:]...)) // the name is public, so no NAME=VALUE may get in
	if job.Flags = append(job.Flags, flags...); len(command) > 0 && command[0] != "env" {
		job.Name = cli.DefaultName(command[:min(len(command), 2)])
	}
	for i, command := range job.Commands {
		if own, _ := Unwrap(command); len(own) > count && slices.Equal(own[:1+count], words[:1+count]) {
			job.Commands[i] = own[1+count:]
		}
	}
	if slices.ContainsFunc(d.prefixed, func(own []string) bool {
		return len(own) <= count || own[0] != "vramrun" || !slices.Equal(own[:1+count], words[:1+count])
	}) {
		if len(d.prefixed) > 1 {
			p.warn("the job books what its first vramrun asks for, and a later one can only divide that")
		}
		return
	}
	job.Setup = append(job.Setup, fmt.Sprintf("vramrun() { shift %d; env \"$@\"; }\n", count))
}
