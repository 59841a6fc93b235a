package selector

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"vramrun/internal/voice"
)

func TestALapseAndItsEndAreEachToldOnce(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	n := narrator{acquisition: &acquisition{voice: voice.New(log, voice.Normal)}, due: time.Now()}
	for _, s := range []standing{holding, lapsed, lapsed, holding, holding} {
		n.tell(t.Context(), outlook{survey: &survey{}, mine: decision{standing: s}})
	}
	n.voice.Flush()
	said, err := os.ReadFile(log.Name())
	lines := strings.Split(strings.TrimSpace(string(said)), "\n")
	if err != nil || len(lines) != 2 || !strings.Contains(lines[0], "has ended in 30m") || !strings.Contains(lines[1], "kept for it again") {
		t.Errorf("said %q, %v", said, err)
	}
}

func TestADistantWaiterRepeatsItselfBetweenLooks(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	n := narrator{acquisition: &acquisition{voice: voice.New(log, voice.Normal)}, spoke: true, place: 57, every: time.Hour}
	n.record.Arrived, n.toldAt = time.Now().Add(-time.Hour), time.Now().Add(-time.Hour)
	looksIn := func(lines int) (looks int) {
		for range lines {
			n.due = time.Time{}
			if n.repeat(); n.due.IsZero() {
				looks++
			}
		}
		return looks
	}
	near := looksIn(10)
	n.record.Distant = true
	distant := looksIn(10)
	n.voice.Flush()
	said, err := os.ReadFile(log.Name())
	if near != 10 || distant != 2 || strings.Count(string(said), "57th in the queue 1h") != 8 {
		t.Errorf("%d looks near the front and %d far back, with %q, %v", near, distant, said, err)
	}
}
