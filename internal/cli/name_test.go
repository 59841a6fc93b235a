package cli

import (
	"strings"
	"testing"
)

func TestDefaultNameShowsOnlyProgramAndScript(t *testing.T) {
	for command, want := range map[string]string{
		"/opt/venv/bin/python3.11 -u /home/a/train.py --token x.py": "python3.11 train.py",
		"torchrun --nproc-per-node 2 run.py":                        "torchrun run.py",
		"accelerate launch --config=c.py fit.py":                    "accelerate fit.py",
		"python -m trainer --config secret.py":                      "python",
		"bash -ec secret.sh":                                        "bash",
		"./train --config secret.py":                                "train",
		"./train.py secret.py":                                      "train.py",
	} {
		if got := DefaultName(strings.Fields(command)); got != want {
			t.Errorf("%s is named %q, want %q", command, got, want)
		}
	}
}
