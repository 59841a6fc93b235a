package rule

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"vramrun/internal/ledger"
	"vramrun/internal/units"
)

func guessedIn(batch string) func(*ledger.Record) {
	return func(r *ledger.Record) { r.InBatch.ID, r.Guessed = batch, true }
}

// drawLine makes some requests lines of a batch, and some of those guesses.
func drawLine(t *rapid.T, r *ledger.Record) {
	if batch := rapid.IntRange(0, 2).Draw(t, "batch"); batch > 0 {
		r.InBatch.ID, r.Guessed = fmt.Sprint(batch), rapid.Bool().Draw(t, "guessed")
	}
}

func (w *world) checkGuesses(t *rapid.T) {
	for _, guess := range w.running {
		for _, other := range w.running {
			shared := slices.ContainsFunc(guess.Booked, func(s ledger.Share) bool { return other.bookedOn(s.UUID) > 0 })
			if guess.Guessed && shared && (other.InBatch.ID != guess.InBatch.ID || other.UID != guess.UID) {
				t.Fatalf("%s is a guess, and shares a GPU with %s", guess.ID, other.ID)
			}
		}
	}
}

// The history also checks that every promise is kept.
func TestAGuessSharesOnlyWithItsBatchAndEveryWaiterStarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newTimedWorld(rapid.IntRange(1, 4).Draw(t, "GPUs"))
		w.drawMore = drawLine
		playTimedIn(t, w, func() { w.checkGuesses(t) })
		for ; len(w.waiting) > 0; w.end(w.running[0], 0) {
			if w.settle(); len(w.running) == 0 {
				t.Fatalf("%d wait, and nothing runs", len(w.waiting))
			}
			w.checkGuesses(t)
		}
	})
}

func TestGuessesAndOtherJobsDoNotStarveEachOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newTimedWorld(rapid.IntRange(1, 4).Draw(t, "GPUs"))
		kinds := rapid.Permutation([]func(*ledger.Record){guessedIn("sweep"), limited(0)}).Draw(t, "kinds")
		size := rapid.SampledFrom([]int64{10, 30}).Draw(t, "GiB")
		stream := func() {
			for w.settle(); len(w.waiting) < 3; w.settle() {
				w.arriveWith(kinds[0], alice, size, 1)
			}
		}
		stream()
		ahead := len(w.running) + len(w.waiting)
		other := w.arriveWith(kinds[1], rapid.IntRange(alice, bob).Draw(t, "user"), 5, rapid.IntRange(1, len(w.gpus)).Draw(t, "count"))
		for ends := 0; !other.isRunning(); ends++ {
			if ends > 2*ahead {
				t.Fatalf("it waits after %d ends, and %d jobs were ahead of it", ends, ahead)
			}
			w.pass(time.Second)
			w.end(w.running[0], 0)
			stream()
			w.checkGuesses(t)
		}
	})
}

func TestAGuessKeepsOffAnOutsidersGPUAndHoldsNobodyUp(t *testing.T) {
	w := newWorld(1)
	w.outsiders[w.gpus[0]] = units.GiB
	expectRunning(t, w, "an outsider is there", w.arriveWith(guessedIn("sweep"), alice, 10, 1), false)
	expectRunning(t, w, "nothing is kept for the guess", w.arrive(bob, 10, 1), true)
}

func TestGuessesCloseNoMoreGPUsThanTheCap(t *testing.T) {
	w := newCappedWorld(3, 2)
	for range 6 {
		expectRunning(t, w, "the guesses are within the cap", w.arriveWith(guessedIn("sweep"), alice, 10, 1), true)
	}
	expectRunning(t, w, "a GPU is left", w.arrive(bob, 0, 1), true)
}

func TestAGuessDoesNotTakeTheGPUThatIsKeptForAnotherBatch(t *testing.T) {
	w := newWorld(1)
	w.arriveWith(guessedIn("sweep"), alice, 10, 1)
	w.settle()
	w.arrive(bob, 10, 1)
	expectRunning(t, w, "it would fit beside both, but keep Bob off", w.arriveWith(guessedIn("sweep"), alice, 10, 1), false)
}
