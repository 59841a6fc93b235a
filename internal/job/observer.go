package job

import (
	"context"

	"vramrun/launch"
	"vramrun/watch"
)

// Observer hears a run's events, in this order. Any of its functions may be nil.
// Those that take a context may hold the run back, and their error ends it.
type Observer struct {
	// Resolved is called before the job asks for a GPU, or fails for its mistakes.
	Resolved func(context.Context) error
	// Held is called if it has to wait for --after, once the ledger shows that.
	Held func()
	// Queued is called if it has to wait, once it has its place in the queue.
	Queued func()
	// Booked is called before the command starts, with the result so far.
	Booked func(context.Context, Result) error
	// Started is called as soon as the command exists, with the result so far.
	Started func(Result, *launch.Process)
	// Sampled is called for each sample, on a goroutine that has ended before Ended is called.
	Sampled func(watch.Job, watch.Sample)
	// Found is called for each finding that is not ignored, with the result so far. It must not wait.
	Found func(Result)
	// Succeeded is called as soon as a line's command has exited with 0 without being told to stop. A finding may still fail the run.
	Succeeded func()
	// Ended is always called, after the booking's release.
	Ended func(Result)
}

type observers []Observer

func (all observers) resolved(ctx context.Context) (err error) {
	for _, o := range all {
		if o.Resolved != nil && err == nil {
			err = o.Resolved(ctx)
		}
	}
	return err
}

func (all observers) held() {
	for _, o := range all {
		if o.Held != nil {
			o.Held()
		}
	}
}

func (all observers) queued() {
	for _, o := range all {
		if o.Queued != nil {
			o.Queued()
		}
	}
}

func (all observers) booked(ctx context.Context, soFar Result) (err error) {
	for _, o := range all {
		if o.Booked != nil && err == nil {
			err = o.Booked(ctx, soFar)
		}
	}
	return err
}

func (all observers) started(soFar Result, command *launch.Process) {
	for _, o := range all {
		if o.Started != nil {
			o.Started(soFar, command)
		}
	}
}

func (all observers) sampled(job watch.Job, sample watch.Sample) {
	for _, o := range all {
		if o.Sampled != nil {
			o.Sampled(job, sample)
		}
	}
}

func (all observers) found(soFar Result) {
	for _, o := range all {
		if o.Found != nil {
			o.Found(soFar)
		}
	}
}

func (all observers) succeeded() {
	for _, o := range all {
		if o.Succeeded != nil {
			o.Succeeded()
		}
	}
}

func (all observers) ended(result Result) {
	for _, o := range all {
		if o.Ended != nil {
			o.Ended(result)
		}
	}
}
