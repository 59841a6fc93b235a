package job

import (
	"errors"
	"os"
	"strings"

	"vramrun/internal/ledger"
	"vramrun/internal/lookup"
)

// serveChanges answers --change. The Spec takes each change that try accepts. That reports whether the job has lost its place.
func (r runner) serveChanges(bell *ledger.Bell, spec *Spec, try func(Spec) (requeued bool, err error)) {
	lookup.Serve(bell, func(q lookup.Question) (answer lookup.Answer, err error) {
		if len(q.Flags) == 0 || spec.InBatch.ID != "" {
			return answer, errors.New("the job takes no such request")
		}
		next := *spec
		if next.Options, err = spec.Changed(q.Flags, os.LookupEnv); err != nil {
			return answer, err
		}
		next = next.withHistory(r.voice)
		requeued, err := try(next)
		if err != nil {
			return answer, err
		}
		*spec = next
		r.voice.Say("changed to %s", strings.Join(q.Flags, " "))
		if _, warning := spec.Ceiling(); warning != nil {
			answer.Notes = append(answer.Notes, "warning: "+warning.Error())
		}
		if requeued {
			answer.Notes = append(answer.Notes, "it asks for more than before, so it has joined the queue anew")
		}
		return answer, nil
	})
}
