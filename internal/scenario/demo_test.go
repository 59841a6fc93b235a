package scenario

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"vramrun/internal/simtest"
)

func TestDemoShowsQueueLeakAndCeiling(t *testing.T) {
	output := begin(t, exec.Command(filepath.Join(simtest.Root(t), "testdata", "demo.sh"))).mustSucceed(t)
	for _, want := range []string{"waiting for 10 GiB", "leak: 6 GiB", "over the ceiling of 4 GiB", "(exit status 123)"} {
		if !strings.Contains(output, want) {
			t.Errorf("the demo never says %q:\n%s", want, output)
		}
	}
}
