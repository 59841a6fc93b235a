package batch

import (
	"errors"
	"os"
	"testing"
	"time"

	"vramrun/internal/voice"
)

// runPastTimeOut has a hundred lines with the same needs, and counts those that started and those that were refused.
func runPastTimeOut(t *testing.T, refused func(place int) bool) (started, refusals int) {
	null := must(os.Create(os.DevNull))
	defer null.Close()
	r := &local{batch: &batch{voice: voice.New(null, voice.Quiet)}, queue: queue{groups: map[needs]*group{}}}
	r.options.Batch.PauseTimeout = time.Millisecond
	for place := range 100 {
		r.queue.add(&line{place: place, request: &request{pool: []string{"a"}}})
	}
	for len(r.queue.open()) > 0 {
		switch l := r.queue.next(nil); {
		case l == nil:
			time.Sleep(time.Millisecond)
		case refused(l.place):
			refusals++
			r.holdBack(l, errors.New("no room on the disk"))
		default:
			started++
			r.queue.remove(l)
			r.gotThrough(&attempt{line: l, launched: time.Now()})
		}
	}
	if r.stranded == nil {
		t.Error("the batch has no error for the lines that it left")
	}
	return started, refusals
}

func TestAFaultOfALinesOwnCostsOnlyThatLine(t *testing.T) {
	if started, _ := runPastTimeOut(t, func(place int) bool { return place%20 < 2 }); started != 90 {
		t.Errorf("%d lines started, want 90", started)
	}
}

func TestALastingFaultIsTriedOnOnlyAFewLines(t *testing.T) {
	if _, refusals := runPastTimeOut(t, func(int) bool { return true }); refusals > lastTries+1 {
		t.Errorf("there were %d tries", refusals)
	}
}
