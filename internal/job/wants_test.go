package job

import (
	"strings"
	"testing"

	"vramrun/internal/cli"
	"vramrun/internal/launcher"
	"vramrun/launch"
)

func specOfLine(t *testing.T, line launcher.Line, command string, env launch.Env, flags ...cli.Flag) Spec {
	t.Helper()
	options, err := cli.Resolve(env.Lookup, cli.Layer{Origin: cli.FromFlag, Flags: flags})
	if err != nil {
		t.Fatal(err)
	}
	line.Commands = [][]string{strings.Fields(command)}
	options.Line = &line
	return NewSpec(options, env)
}

func TestASchedulerIsAskedForEnoughGPUs(t *testing.T) {
	for command, want := range map[string]int{"fit": 1, "fit --gpu 1": 1, "fit --gpus 4": 4, "fit cuda:2": 3, "torchrun --nproc_per_node 4 fit.py": 4} {
		if got := specOfLine(t, launcher.Line{Script: true}, command, nil).GPUsToSee(); got != want {
			t.Errorf("%s: got %d, want %d", command, got, want)
		}
		if got := specOfLine(t, launcher.Line{Script: true}, command, nil, cli.Flag{Name: "gpus", Value: "2"}).GPUsToSee(); got != 2 {
			t.Errorf("%s: got %d with -n 2", command, got)
		}
	}
}

func TestALauncherOverridesOnlyAScriptsOwnList(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "")
	for _, own := range []bool{false, true} {
		spec := specOfLine(t, launcher.Line{Script: true, OwnList: own}, "deepspeed --num_gpus 2 fit.py", launch.Env{visibleVariable + "=2,3"})
		if bound := spec.Request().Visible != nil; bound == own {
			t.Errorf("with its own list %v, the list bounds it: %v", own, bound)
		}
	}
}

func TestAScriptsBareZeroStaysANameUnderACountOfOne(t *testing.T) {
	for _, script := range []bool{false, true} {
		spec := specOfLine(t, launcher.Line{Script: script}, "fit --device 0", nil, cli.Flag{Name: "gpus", Value: "1"})
		if named := spec.Request().Names.Text != ""; named != script {
			t.Errorf("in a script %v, it is a name: %v", script, named)
		}
	}
}
