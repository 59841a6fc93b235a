package link

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/history"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/report"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

// IsLine reports whether a batch started this process.
func IsLine() bool {
	return os.Getenv(SocketVariable) != "" || os.Getenv(FilesVariable) != "" || os.Getenv(ProbeVariable) != "" || os.Getenv(ChoreVariable) != ""
}

// IsJob reports whether it is a line that runs its command under a keeper.
func IsJob() bool { return os.Getenv(ProbeVariable) == "" && os.Getenv(ChoreVariable) == "" }

// Run is a line's vramrun: an ordinary job, with the batch's settings and an observer that reports to the batch.
func Run() launch.Status {
	args, programs := inherited(argumentVariable), inheritedPrograms()
	batchPID, _ := strconv.Atoi(os.Getenv(SocketVariable)) // a Slurm task has none
	files, layers := os.Getenv(FilesVariable), decodeLayers(os.Getenv(LayersVariable))
	avoid, probed := strings.Fields(os.Getenv(AvoidVariable)), strings.Fields(os.Getenv(ProbeVariable))
	batch, label, _ := strings.Cut(os.Getenv(BatchVariable), " ")
	key := history.Key(os.Getenv(HistoryVariable))
	peak, _ := strconv.ParseInt(os.Getenv(PeakVariable), 10, 64) // none is 0
	restarts, _ := strconv.Atoi(os.Getenv(RestartsVariable))
	choreGrace, notChore := time.ParseDuration(os.Getenv(ChoreVariable))
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, variablePrefix) {
			_ = os.Unsetenv(name) // fails only for a name that no variable has
		}
	}
	if notChore == nil {
		return runChore(args, choreGrace)
	}
	options, usage := cli.ParseLine(args, os.LookupEnv, layers...)
	if len(probed) > 0 {
		return probe(probed, options.DriverTimeout)
	}
	options.Avoid, options.InBatch = avoid, ledger.BatchLine{ID: batch, Label: label}
	options.HistoryKey, options.LikePeak, options.Line = key, peak, programs
	v := voice.New(os.Stderr, options.Level)
	if options.Restarts = restarts; restarts > 0 {
		options.Wait = selector.Forever
	}
	if files != "" {
		options.Yield = false // Slurm has given it the GPUs
		return job.Run(context.Background(), options, usage, v, fileObserver(files, v))
	}
	keeper := launch.Attached()
	for _, fd := range []int{SocketFD, LockFD, ResultFD} {
		keeper.Retain(fd, true)
	}
	if keeper.Lost() == nil {
		gpu.Prestart() // the lines' drivers start side by side, while each waits for its turn
	}
	ctx, observer := socketObserver(batchPID, v)
	return job.Run(ctx, options, usage, v, observer)
}

// fileObserver leaves files whose paths begin with stem.
func fileObserver(stem string, v *voice.Voice) job.Observer {
	leave := func(suffix string, message Message) {
		target, err := report.Prepare(stem + suffix)
		if err == nil {
			err = target.WriteJSON(message)
		}
		if err != nil {
			v.WarnOnce("batch", "the batch will not hear of this line: %v", err)
		}
	}
	return job.Observer{
		Booked: func(_ context.Context, soFar job.Result) error {
			leave(StartedSuffix, Message{Stage: Booked, Job: new(soFar.Report())})
			return nil
		},
		Ended: func(result job.Result) {
			if result.Status.Code != 0 && result.Outcome != report.Cancelled {
				leave(FailedSuffix, Message{Stage: Ended})
			}
			leave(EndedSuffix, Message{Stage: Ended, Job: new(result.Report())})
		},
	}
}
