// Package script unrolls a shell script into the jobs that bash would run.
//
// It walks the script's statements, and has one real bash work out the set-up,
// the conditions and the loops' values. A statement that runs a program is not
// run: it becomes a Job, which carries the state that bash had at that point.
// What would depend on a job's result is left to that job, or refused.
package script

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"vramrun/internal/batch/plan"
	"vramrun/internal/voice"
)

// PoolVariable is the old way of choosing GPUs.
const PoolVariable = "CUDA_VISIBLE_DEVICES"

// Job is what one shell runs.
type Job = plan.Line

// Order says which jobs must end before which.
type Order = plan.Order

// Problem is something wrong with the script.
type Problem = plan.Problem

// Options say how a script is to be read.
type Options struct {
	// Path is the script's $0.
	Path string
	// Bash is the program, Env its environment, and Dir its directory if that is not ours.
	Bash string
	Env  []string
	Dir  string
	// Serial is set if the jobs will run one after another.
	Serial bool
	// Values are those of an earlier Result, for a batch that is resumed.
	Values map[string]string
}

// Result is an unrolled script.
type Result struct {
	Jobs     []Job
	Warnings []Problem
	// Ordered is set if the script uses & or wait, and so has stated its order.
	Ordered bool
	// Values are those that would differ if they were worked out again, such as a date.
	Values map[string]string
}

// planner is the state of one walk through a script.
type planner struct {
	Options
	bash   *bash
	result Result
	// problem ends the walk.
	problem *Problem
	warned  map[string]bool

	// source is the text being walked, and line the script's line that has led there.
	source *source
	line   int
	// status is the last statement's, or unknown.
	status int
	jump   jump

	scope
	loops []loop
	// calls counts the functions, files and evals that have been entered, and turns the turns of all loops.
	calls, turns int
	// job is the one being gathered, or nil.
	job   *draft
	order order

	names names
	// kills is set if the script stops commands of its own.
	kills bool
	// arguments has, by line, a $1 or the like that the line reads.
	arguments map[int]string

	// These are a new shell's, and own is the code that sets our variables there.
	initial                                   state
	startDir, startOldDir, inheritedPool, own string

	// overwritten are the files that the last GPU job replaces or removes.
	overwritten []string
	// pinned are the files into which the script writes a pool.
	pinned      map[string]bool
	directories directories
	keys        keys
	// known, texts and files spare a loop the same work in each turn.
	known map[*syntax.Stmt]traits
	texts map[textKey]string
	files map[string]*source
	// size is that of the jobs' texts, and setupSize that of their Setup.
	size, setupSize int
}

func newPlanner(main *source, options Options) *planner {
	return &planner{
		Options: options, source: main, scope: newScope(), names: newNames(), keys: newKeys(), arguments: argumentsRead(main.file),
		result:      Result{Values: map[string]string{}, Ordered: usesBackground(main.file)},
		directories: directories{made: map[string]bool{}, makers: map[string]*draft{}},
		warned:      map[string]bool{}, pinned: map[string]bool{}, known: map[*syntax.Stmt]traits{}, texts: map[textKey]string{}, files: map[string]*source{},
	}
}

// Unroll runs the script's set-up, and none of its jobs or housekeeping. An error about a line is a Problem.
func Unroll(text string, options Options) (Result, error) {
	main, err := parseScript(text)
	if err != nil {
		return Result{}, err
	}
	p := newPlanner(main, options)
	if p.bash, err = startBash(options); err != nil {
		return Result{}, err
	}
	defer p.directories.giveBack()
	defer p.bash.stop()
	p.learnNames(main.file)
	p.begin()
	p.checkContainers()
	p.checkArrayTask()
	p.list(main.file.Stmts)
	if p.problem != nil {
		return Result{}, *p.problem
	}
	p.order.apply(p.result.Jobs, p.result.Ordered || p.Serial)
	p.result.Ordered = p.result.Ordered || p.order.unwaited > 0
	p.keys.tellApart(p.result.Jobs)
	for i, job := range p.result.Jobs {
		p.result.Jobs[i].HistoryText = job.Key // a loop's jobs share their Script
	}
	numberTurns(p.result.Jobs)
	return p.result, nil
}

func numberTurns(jobs []Job) {
	type place struct {
		number int
		chore  bool
	}
	total, seen := map[place]int{}, map[place]int{}
	for _, job := range jobs {
		total[place{job.Number, job.Chore}]++
	}
	for i, job := range jobs {
		if at := (place{job.Number, job.Chore}); total[at] > 1 {
			seen[at]++
			jobs[i].Turn = seen[at]
		}
	}
}

func (p *planner) fail(err error) { p.problem = cmp.Or(p.problem, &Problem{Number: p.line, Err: err}) }

// refuse ends the walk at a construct whose jobs can't be known beforehand.
func (p *planner) refuse(construct string, args ...any) {
	p.fail(voice.WithHint(errors.New("cannot unroll "+fmt.Sprintf(construct, args...)), twoWays))
}

const twoWays = "put `vramrun` before each GPU command in the script, and run it with bash; or have the script itself pipe those commands, one a line, into `vramrun --batch -`"

// warn speaks once for each line and format, however often a loop comes back to it.
func (p *planner) warn(format string, args ...any) {
	if key := fmt.Sprint(p.line, format); !p.warned[key] {
		p.warned[key] = true
		p.result.Warnings = append(p.result.Warnings, Problem{Number: p.line, Err: fmt.Errorf(format, args...)})
	}
}

// excerpt is a construct as a message shows it.
func excerpt(text string) string {
	const columns = 50
	return "`" + voice.Clip(strings.Join(strings.Fields(asWritten(text)), " "), columns) + "`"
}
