package lookup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/ledger"
	"vramrun/internal/proc"
	"vramrun/internal/voice"
)

// SilenceTimeout is how long a job may go without a sign of life, which it gives every second or when rung.
const SilenceTimeout = 10 * time.Second

// Question is what a waiting job or a batch can be asked. Between releases, fields are only added.
type Question struct {
	// Flags are options, as --NAME=VALUE. Alone, they are a change.
	Flags []string `json:"flags,omitempty"`
	// List is the new content of a batch's file. File, Directory and Flags are then those of its --resume.
	List      []byte `json:"list"`
	File      string `json:"file,omitempty"`
	Directory string `json:"directory,omitempty"`
	// Line asks how that line of a batch stands, after cancelling it if Cancel is set.
	Line   string `json:"line,omitempty"`
	Cancel bool   `json:"cancel,omitempty"`
}

// Answer says what came of a Question.
type Answer struct {
	// Refusal has each cause and its hint.
	Refusal [][2]string `json:"refusal,omitempty"`
	// Notes are for the user.
	Notes []string `json:"notes,omitempty"`
	// Job is a line's latest attempt, and End its status once it will have no other.
	Job string `json:"job,omitempty"`
	End string `json:"end,omitempty"`
}

// errEarlier is for a job or a batch that takes no requests.
var errEarlier = errors.New("an earlier release of vramrun started it")

// Serve answers the questions that the bell has been rung for.
func Serve(bell *ledger.Bell, answer func(Question) (Answer, error)) {
	for _, request := range bell.Requests() {
		var q Question
		var a Answer
		err := request.Read(&q)
		if err == nil {
			a, err = answer(q)
		}
		if err != nil {
			for _, cause := range voice.Causes(err) {
				a.Refusal = append(a.Refusal, [2]string{cause.Error(), voice.HintOf(cause)})
			}
		}
		request.Answer(a)
	}
}

// Refusal is the error for a question that was answered with no.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// Ask returns the target's answer. It fails with a Refusal, with ledger.ErrGone, for silence, or for lack of the right to ask.
func (t Target) Ask(ctx context.Context, l *ledger.Ledger, q Question) (a Answer, err error) {
	if t.IsBatch && t.file == "" || !t.IsBatch && t.State != ledger.Running && t.State != ledger.Held && t.Version < ledger.RuleVersion {
		return a, errEarlier
	}
	asking, err := l.Ask(t.ID, t.UID, q)
	if err != nil {
		return a, t.Denied(err)
	}
	defer asking.Close()
	for began, pause := time.Now(), time.Millisecond; !asking.Answered(&a); pause = min(2*pause, checkEvery) {
		switch entry, _ := l.Peek(t.ID); {
		case err != nil:
			return a, err // only now, since its answer may have been its last act
		case !l.Lives(t.ID):
			err = ledger.ErrGone
		case entry.State == ledger.Running:
			err = voice.WithHint(errors.New("it has started"), "only a waiting job can be changed")
		case (ctx.Err() != nil || time.Since(began) > SilenceTimeout) && asking.Withdraw():
			return a, t.Silent(errors.New("it has not answered"))
		}
		time.Sleep(pause)
	}
	var causes *multierror.Error
	for _, cause := range a.Refusal {
		causes = multierror.Append(causes, voice.WithHint(errors.New(cause[0]), "%s", cause[1]))
	}
	if causes != nil {
		return a, Refusal{causes}
	}
	return a, nil
}

// Denied names the target's owner in an error of permission.
func (t Target) Denied(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("it belongs to %s, and only its owner or root can", proc.UserName(t.UID))
	}
	return err
}

// Silent adds the next step to the error for a target that doesn't answer.
func (t Target) Silent(err error) error {
	where := ""
	if !t.visible() {
		where = " in another container"
	}
	return voice.WithHint(err, "it or its batch may be suspended or frozen; it gives its pid as %d%s", t.PID, where)
}

// Process is the target's vramrun, or zero if that can't be seen.
func (t Target) Process() proc.ID {
	if info, err := proc.Stat(t.PID); err == nil && t.visible() {
		return info.ID
	}
	return proc.ID{}
}
