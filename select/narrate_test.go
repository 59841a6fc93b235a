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
