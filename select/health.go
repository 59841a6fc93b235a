package selector

import (
	"context"
	"fmt"
	"time"

	"vramrun/internal/voice"
)

// passOverFaulty asks about the health of the GPUs that the request is about to take, so a sound machine's others
// are never asked. One that needs a reset is left out. One in doubt is chosen last, as is a named one that needs a reset.
// If that is news, the request must be evaluated again.
func (a *acquisition) passOverFaulty(ctx context.Context, e *evaluation) (changed bool, err error) {
	shares := e.mine.Shares
	if !e.admitted() {
		if a.record.Count == 1 && len(a.record.Candidates) > 1 {
			return false, nil
		}
		shares = a.record.Candidates // or it might wait for more GPUs than there are
	}
	leftOut := false
	for _, share := range shares {
		device := e.readings[share.UUID].device
		health := a.driver.Health(ctx, device)
		e.readAt = time.Now() // or on a slow driver, every claim would seem to have been stopped half-way
		card := device.Card()
		if health.Reset != "" {
			health.Doubt = fmt.Errorf("it needs a reset: %s", health.Reset)
		}
		switch {
		case health.Reset != "" && !a.pool.named:
			a.voice.WarnOnce("reset "+card, "leaving out GPU %d (%v)", device.Index, health.Doubt)
			a.needsReset[card], leftOut = health.Reset, true
		case health.Doubt != nil && a.doubts[card] == nil:
			a.voice.Explain("GPU %d is chosen last: %v", device.Index, health.Doubt)
			a.doubts[card], changed = health.Doubt, true
		case health.Reset != "":
			a.voice.WarnOnce("reset "+card, "GPU %d is allowed by name, but %v", device.Index, health.Doubt)
		}
	}
	if !leftOut {
		return changed, nil
	}
	if a.record.Candidates, a.record.Count, err = a.resolve(ctx, e.reader); err != nil {
		return true, voice.WithHint(err, "to use a GPU that needs a reset, name it with --devices; `vramrun --doctor` has the remedy")
	}
	return true, nil
}
