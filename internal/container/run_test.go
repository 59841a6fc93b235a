package container

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func noVariables(string) string { return "" }

// asks has what each command asks for: a count, names, or "none", "error" or "no run".
var asks = map[string]string{
	`docker run --gpus all img`:                                          "0 []",
	`docker run --gpus=2 img`:                                            "2 []",
	`docker run --gpus count=3,capabilities=utility img`:                 "3 []",
	`docker run --gpus capabilities=utility img`:                         "1 []",
	`docker run --gpus "device=1,GPU-ab" img`:                            "2 [1 GPU-ab]",
	`docker run --gpus device=all img`:                                   "0 []",
	`docker run --gpus "device=$IDS" img`:                                "0 []",
	`docker run --gpus device=0,1 img`:                                   "error",
	`docker run --gpus device=0:1 img`:                                   "error",
	`docker run --gpus some img`:                                         "error",
	`docker run --gpus 0 img`:                                            "none",
	`docker run img --gpus all`:                                          "none",
	`docker run --name --gpus img all`:                                   "none",
	`docker run --runtime=nvidia img`:                                    "0 []",
	`docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=none img`:     "none",
	`docker run -iteNVIDIA_VISIBLE_DEVICES=2,3 img`:                      "2 [2 3]",
	`docker run --gpus all -e CUDA_VISIBLE_DEVICES=3 img`:                "1 [3]",
	`docker run --gpus "device=5,2" -e CUDA_VISIBLE_DEVICES=1 img`:       "1 [5]",
	`docker run --gpus device=5 -e CUDA_VISIBLE_DEVICES=0 img`:           "1 [5]",
	`docker run --gpus all -e CUDA_VISIBLE_DEVICES img`:                  "0 []",
	`docker run --gpus all -e CUDA_VISIBLE_DEVICES= img`:                 "none",
	`docker run --device nvidia.com/gpu=0 --device nvidia.com/gpu=2 img`: "2 [0 2]",
	`docker run --device /dev/fuse img`:                                  "none",
	`podman run --gpus 2 img`:                                            "1 [2]",
	`podman --runtime /usr/bin/nvidia-container-runtime run img`:         "0 []",
	`timeout 5 /bin/docker -D -c run container run -dp 80 --gpus 2 img`:  "2 []",
	`docker run --gpus all`:                                              "no run",
	`docker run --help img`:                                              "no run",
	`docker compose run img`:                                             "no run",
	`sudo docker run --gpus all img`:                                     "no run",
}

func TestWhatItAsksFor(t *testing.T) {
	for command, want := range asks {
		got := "no run"
		switch r := Parse(strings.Fields(command), noVariables); {
		case r == nil:
		case r.Err != nil:
			got = "error"
		case !r.Asks():
			got = "none"
		default:
			got = fmt.Sprint(r.Count, " ", r.Names)
		}
		if got != want {
			t.Errorf("%s: %s, want %s", command, got, want)
		}
	}
}

func TestPlace(t *testing.T) {
	grant := Grant{Job: "j", UUIDs: []string{"GPU-a", "GPU-b"}, CDINames: []string{"4", "5"}, Variables: []string{"A=1"}}
	const byIndex = "--env=CUDA_VISIBLE_DEVICES=0,1 "
	for command, want := range map[string]string{
		`docker run --gpus all,"capabilities=compute,utility" -e A=2 img --gpus all`: `--gpus="device=GPU-a,GPU-b","capabilities=compute,utility" ` +
			"--env=NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-b " + byIndex + "-e A=2 img --gpus all",
		`docker run -ite NVIDIA_VISIBLE_DEVICES=all --device=/dev/nvidia0 -- img`: "--env=NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-b " +
			"--env=CUDA_VISIBLE_DEVICES=GPU-a,GPU-b --env=A=1 -it --device=/dev/nvidia0 -- img",
		`podman run --gpus all img`:   "--device=nvidia.com/gpu=4 --device=nvidia.com/gpu=5 --env=NVIDIA_VISIBLE_DEVICES=void " + byIndex + "--env=A=1 img",
		`docker run --privileged img`: "--env=NVIDIA_VISIBLE_DEVICES=void --env=CUDA_VISIBLE_DEVICES= --privileged img",
		`docker run -itd img`:         "-itd img",
		`docker run img`:              "--env=NVIDIA_VISIBLE_DEVICES=void img",
	} {
		if got := strings.Join(Parse(strings.Fields(command), noVariables).Place(grant)[3:], " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", command, got, want)
		}
	}
}

func TestTheEntryPointIsTheProgram(t *testing.T) {
	for _, command := range []string{"docker run --gpus all vllm/vllm-openai:latest -tp 2", "docker run --entrypoint vllm img serve -tp 2"} {
		if got := strings.Join(Parse(strings.Fields(command), noVariables).Inside, " "); got != "vllm serve -tp 2" {
			t.Errorf("%s runs %s", command, got)
		}
	}
}

// FuzzPlace checks that a placed command keeps its image and arguments, and asks for just the grant.
func FuzzPlace(f *testing.F) {
	for command := range asks {
		f.Add(command)
	}
	f.Fuzz(func(t *testing.T, command string) {
		words := strings.Split(command, " ")
		r := Parse(words, noVariables)
		if r == nil {
			return
		}
		placed := r.Place(Grant{Job: "j", UUIDs: []string{"GPU-a"}, CDINames: []string{"GPU-a"}})
		again := Parse(placed, noVariables)
		if again == nil || !slices.Equal(placed[again.image:], words[r.image:]) || !slices.Equal(placed[:r.first], words[:r.first]) {
			t.Fatalf("%q became %q", words, placed)
		}
		if r.Err == nil && (again.Err != nil || again.Asks() != r.Asks() || r.Asks() && !slices.Equal(again.Names, []string{"GPU-a"})) {
			t.Fatalf("%q became %q, which names %q (%v)", words, placed, again.Names, again.Err)
		}
	})
}

func FuzzStates(f *testing.F) {
	f.Add("WARNING: a running 7\na running 12\nb exited 0\nc running 5")
	f.Fuzz(func(t *testing.T, output string) {
		for id, pid := range parseStates(strings.Split(output, "\n"), []string{"a", "b"}) {
			if id != "a" && id != "b" || pid < 0 {
				t.Fatalf("%q gave %s %d", output, id, pid)
			}
		}
	})
}
