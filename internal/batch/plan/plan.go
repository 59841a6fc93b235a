// Package plan has the values that a batch takes from whatever reads its file.
package plan

import (
	"fmt"

	"vramrun/internal/cli"
)

// Line is one command of a batch.
type Line struct {
	// Number is the line number at which it starts, from 1. Turn counts the commands that start there from 1, and is 0 if there is only one.
	Number, Turn int
	// Text is the command for people, and Key the text that a journal knows it by. In a list both are as it was written,
	// without a comment or surrounding blanks. Values are its loops', as in "lr=0.1 seed=2".
	Text, Key, Values string
	// Name is its main program and script.
	Name string
	// Commands are the words of the programs that it runs, housekeeping aside, as far as they are known.
	Commands [][]string

	// Script is for the shell, which must first run the parts of Setup. Those may hold secrets.
	Script string
	Setup  []string
	// HistoryText is the command that a history knows it by, where Script would not do. Otherwise it is empty.
	HistoryText string
	// Flags follow its leading vramrun, and Variables are the assignments that vramrun reads.
	Flags     []cli.Flag
	Variables []string

	// Chore is set for a list's mkdir, which needs no GPU.
	Chore bool
	Order
}

// Order says which lines must end before which. A line may start once every line whose Before is at most its Stage has ended.
// Stages never fall from one line to the next.
type Order struct {
	// Before is 0 if no line waits for this one. Waited is the stage after the next `wait`, or 0.
	Stage, Before, Waited int
}

// Problem is something wrong at a line number of the file.
type Problem struct {
	Number int
	Err    error
}

func (p Problem) Error() string { return fmt.Sprintf("line %d: %v", p.Number, p.Err) }
