package cli

import "errors"

// BatchOptions are the options of --batch.
type BatchOptions struct {
	// File is "-" for stdin.
	File string
}

var batchGroup = group{"A file of commands", []option{
	{name: "batch", value: "FILE", reach: flagOnly, help: "run each line of FILE as a job",
		set: func(o *Options, text string) (err error) {
			o.Mode = max(o.Mode, RunBatch)
			o.Batch.File, err = nonEmpty(text)
			return err
		}},
}}

// checkBatch refuses what makes no sense for a file of commands.
func (p *parser) checkBatch() {
	if p.options.Mode == RunBatch && p.options.DryRun {
		p.fail(errors.New("--dry-run does not go with --batch"))
	}
}
