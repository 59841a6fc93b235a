package main

// details adds to an option's one line of help, where that is not enough.
var details = map[string]string{
	"mem": "Give it as nvidia-smi would show it, context included. With auto, it comes from this command's earlier peaks. " +
		"With neither this nor --limit, vramrun waits for an idle GPU and holds it whole.",
	"gpus":    "They are granted all at once. Without it, words of the command such as --nproc_per_node=4 or cuda:2 say which GPUs it gets.",
	"devices": "Indices are nvidia-smi's, as in 0-3,6, and a UUID's prefix will do.",
	"model":   "Case does not matter.",
	"policy":  "The default is auto.",
	"first":   "That includes a batch's lines. It takes no turn from another user.",
	"yield": "Such a filler also takes room that is kept for a waiter, and goes beyond the site's cap. When an ordinary job needs the room it gets TERM, " +
		"and KILL after --grace, which is a minute at most. It then queues again, and uses no retry.",
	"time": "It counts from the command's start, and 0 is no limit. After a warning, the job gets TERM, its trainer first, then KILL after --grace. " +
		"Waiters learn from it when they will start. With 10m or less, and a short --grace, a job may use room that is kept for a start that nobody can foresee.",
	"wait":         "By default the wait has no end.",
	"cpu-fallback": "A broken driver is still an error.",
	"ids":          "The default, auto, gives indices, except where one could mean another card.",
	"dry-run":      "Variables come as shell assignments, and the status is 75 if the command would have to wait. With --batch it prints the jobs, starts none and changes no file.",
	"limit":        "It covers the command's whole process tree, and may not be below --mem.",
	"enforce": "With poll, a job that is sampled above it is stopped. With alloc, a preloaded library also refuses the allocation " +
		"that would cross it, and makes the peak exact even with no --limit. With warn, there is only a finding. The default, auto, polls.",
	"baseline": "A peak that is more than --tolerance higher is a regression, and so is a successful run that has no peak, as on the CPU. " +
		"A missing file is only a note. It may be the file of --report: a run that fails then leaves the baseline's figures in its report.",
	"tolerance": "It is a percentage of the baseline's peak, a size such as 512M, or 0.",
	"detach":    "Mistakes are reported first. The log's path goes to standard error.",
	"batch": "FILE may be - for standard input. It is a script if it is named *.sh or *.bash, begins with #!, or has a line that others depend on. " +
		"Bash runs that in order, with each ARG, and each GPU command waits for a booking. The lines of a list are independent.",
	"parallel": "So may neighbouring commands of one program. All end before what follows. Turns that carry shell state or write one file stay in order.",
	"resume": "A later stage runs again if a job before it has: in a script, a command of another program; in a list, one after a wait. " +
		"A list that is still running is handed the lines that have been added.",
	"after":  "It may be repeated, and holds no room meanwhile. If one of those jobs fails or is cancelled, the command is not run, and the status is 125.",
	"follow": "The job may have ended already. Ctrl-C leaves it alone. With --quiet it only waits.",
	"change": "It also takes --limit. The job keeps its place, unless it asks for more than before. A batch's lines that have yet to start get the options.",
	"logs":   "By default they are in the working directory, and in FILE.logs for a batch.",
	"notify": "The shell runs it, with VRAMRUN_EVENT set to start, finding or end, a summary in VRAMRUN_MESSAGE, and the report so far on standard input. " +
		"For a batch, a failed line is a finding. A slow or failing command never touches the job.",
	"status":  "With --batch, it prints the table of that batch, running or finished.",
	"cancel":  "It takes several. The start of an id will do, or a line's label such as sweep.txt:7. Only the owner or root can.",
	"json":    "It goes with --status, --history, --usage, --doctor and --selftest.",
	"fail-on": "This applies if the command otherwise succeeded.",
	"trace":   "In the path, %j is the job's id.",
	"plot":    "In the path, %j is the job's id.",
	"name":    "By default it is the program and its script. Other users see it in --status, and never the command's arguments.",
	"doctor":  "The status is 125 if a job could not run.",
	"selftest": "It runs a small CUDA program as a job, and checks placement, the driver's figures, both kinds of ceiling, leaks and MPS. " +
		"It takes --devices, --model and --wait, which is 0 by default. The status is 125 if a check fails, and 75 if no GPU has room.",
	"watch": "It does so every second, or every --interval.",
}
