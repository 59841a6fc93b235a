package launcher

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// read takes leading NAME=VALUE words as the environment, and && between commands.
func read(text string, line Line) Wants {
	env := map[string]string{}
	words := strings.Fields(text)
	for ; len(words) > 0 && strings.Contains(words[0], "="); words = words[1:] {
		name, value, _ := strings.Cut(words[0], "=")
		env[strings.Replace(name, "CVD", visibleVariable, 1)] = value
	}
	for command := range strings.SplitSeq(strings.Join(words, " "), "&&") {
		line.Commands = append(line.Commands, strings.Fields(command))
	}
	return Read(line, func(name string) string { return env[name] })
}

func describe(w Wants) string {
	var parts []string
	add := func(set bool, values ...any) {
		if set {
			parts = append(parts, fmt.Sprint(values...))
		}
	}
	add(w.Count != 0, "n=", w.Count)
	add(w.Names.Text != "", w.Names.Numbers())
	add(w.Names.Physical != nil, "physical")
	add(w.Names.Text != "" && !w.Names.ShowLower, "alone")
	add(w.Names.Doubtful, "doubtful")
	add(w.Names.Spare, "spare")
	add(w.Share > 0, "share=", w.Share)
	add(w.Port, "port")
	return strings.Join(parts, " ")
}

var plainCases = map[string]string{
	"":                                      "",
	"python fit.py --seed 2":                "",
	"pip install vllm deepspeed":            "",
	"conda run -n vllm python fit.py":       "",
	"python fit.py -m vllm":                 "",
	"python fit.py --num_processes 8":       "",
	"docker run --gpus 2 image":             "",
	"accelerate config":                     "",
	"CVD=0,1 python fit.py":                 "",
	"python fit.py --device cuda:0 --gpu 0": "",
	"python fit.py --device cpu --gpu -1":   "",
	"python fit.py --gpus 1":                "",
	"python fit.py --gpu 99999999999":       "",

	"apptainer exec --nv --env CUDA_VISIBLE_DEVICES=1 x.sif python fit.py": "n=1 [1] physical alone",

	"torchrun --nproc_per_node=4 fit.py":                                   "n=4 port",
	"torchrun --standalone --nproc-per-node 4 fit.py":                      "n=4",
	"torchrun --nproc 4 --master_port 1234 fit.py":                         "n=4",
	"torchrun --nproc_per_node 8 --nproc_per_node 2 --nnodes 1 fit.py":     "n=2 port",
	"torchrun --nnodes 2 fit.py":                                           "",
	"torchrun --rdzv-endpoint host:1 fit.py":                               "",
	"torchrun -m fit --master_port 1 --nnodes 2":                           "port",
	"torchrun --nproc_per_node=gpu fit.py":                                 "port",
	"CVD=1,2 torchrun --nproc_per_node=auto fit.py":                        "n=2 port",
	"CVD=1,2 torchrun --nproc_per_node=cpu fit.py":                         "port",
	"CVD=1,2,3 torchrun --nproc_per_node=2 fit.py":                         "n=2 port",
	"PET_MASTER_PORT=1 PET_NPROC_PER_NODE=3 torchrun fit.py":               "n=3",
	"env PET_NNODES=2 torchrun fit.py":                                     "",
	"python3.11 -u -m torch.distributed.launch --use_env --nproc=2 fit.py": "n=2 port",
	"uv run --with x /opt/bin/torchrun --nproc_per_node 2 fit.py":          "n=2 port",
	"torchrun a.py && torchrun --nproc_per_node 2 b.py":                    "n=2",
	"accelerate launch --multi_gpu --num_processes 4 fit.py":               "n=4",
	"accelerate launch --num_processes 8 --num_machines 2 fit.py":          "n=4",
	"accelerate launch --cpu --num_processes 8 fit.py":                     "",
	"CVD=2,3 accelerate launch fit.py":                                     "n=2",
	"CVD=2 deepspeed fit.py":                                               "",
	"deepspeed fit.py --num_gpus 2":                                        "n=2",
	"deepspeed --exclude localhost:0 fit.py":                               "n=-1",
	"python fit.py trainer.devices=4":                                      "n=4",

	"python fit.py --device cuda:2":                          "n=1 [2]",
	"python fit.py --args device=cuda:2":                     "n=1 [2]",
	"python fit.py --gpu 2":                                  "n=1 [2]",
	"python fit.py trainer.devices=[2]":                      "n=1 [2]",
	"python fit.py --gpu_ids 1 3":                            "n=2 [1 3]",
	"python fit.py --device cuda:0 --teacher cuda:1":         "n=2 [0 1]",
	"python fit.py --gpu 1":                                  "[0 1] doubtful spare",
	"python fit.py --device cuda:2 && python table.py":       "n=1 [0 2] spare",
	"torchrun --nproc_per_node 2 fit.py --device cuda:1":     "n=2 port",
	"torchrun --nproc_per_node 2 fit.py --device 2,3":        "n=2 [0 1 2 3] spare port",
	"accelerate launch fit.py --device cuda:2":               "n=1 [0 1 2] spare",
	"accelerate launch --gpu_ids 0 fit.py":                   "n=1 [0] physical alone",
	"accelerate launch --gpu-ids=2,3 fit.py --device cuda:1": "n=2 [2 3] physical alone",
	"deepspeed --num_gpus=2 fit.py":                          "n=2 [0 1] physical",
	"deepspeed --no_local_rank -i localhost:3 fit.py":        "n=1 [3] physical",
	"yolo train device=cuda:0":                               "n=1 [0] physical alone",
	"yolo train device=cpu":                                  "",
	"env CUDA_VISIBLE_DEVICES=2,3 accelerate launch fit.py":  "n=2 [2 3] physical alone",

	"vllm serve model": "share=0.92",
	"vllm serve model -tp 2 -pp=2 --gpu-memory-utilization 0.4":              "n=4 share=0.4",
	"vllm serve model -dp 8 -dpl 2 --gpu-memory-utilization nan":             "n=2 share=0.92",
	"python -m vllm.entrypoints.openai.api_server --tensor-parallel-size 2":  "n=2 share=0.92",
	"python generate.py --tensor_parallel_size 2 --gpu_memory_utilization 1": "n=2 share=1",
	"vllm bench serve": "",
}

func TestWhatACommandAsksFor(t *testing.T) {
	for text, want := range plainCases {
		if got := describe(read(text, Line{})); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAScriptsJobGetsWhatItWouldUseUnderBash(t *testing.T) {
	for _, c := range []struct {
		text    string
		ownList bool
		want    string
	}{
		{"CVD=2,3 python fit.py", true, "n=2"},
		{"CVD=2,3 python fit.py", false, ""},
		{"CVD=2,3 python fit.py --device cuda:1", true, "n=2"},
		{"CVD=1,2,3 torchrun --nproc_per_node 2 fit.py", true, "n=3 port"},
		{"CVD=2,3 deepspeed --num_gpus 2 fit.py", true, "n=2 [0 1] physical"},
		{"CVD= python fit.py", true, ""},
		{"python fit.py --device 0", false, "[0] doubtful"},
		{"python fit.py --device cuda:0", false, ""},
		{"python fit.py --gpus 2", false, "n=2 [0 1 2] doubtful spare"},
		{"torchrun --nproc_per_node gpu fit.py", false, "n=-1 port"},
		{"accelerate launch fit.py", false, "n=-1"},
		{"CVD=2,3 accelerate launch fit.py", false, "n=2"},
	} {
		if got := describe(read(c.text, Line{Script: true, OwnList: c.ownList})); got != c.want {
			t.Errorf("%s, with its own list %v: got %q, want %q", c.text, c.ownList, got, c.want)
		}
	}
}

func TestTheTextOfAShellIsNotRead(t *testing.T) {
	line := Line{Commands: [][]string{{"sh", "-c", "python a.py --gpu=2"}}}
	if got := describe(Read(line, func(string) string { return "" })); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestUnwrap(t *testing.T) {
	for text, want := range map[string]string{
		"nohup nice -n 5 python a.py":                         "[python a.py] []",
		"timeout -s KILL 1h env -u X A=1 B=2 ./fit C=3":       "[./fit C=3] [A=1 B=2]",
		"conda run --no-capture-output -n torch torchrun fit": "[torchrun fit] []",
		"taskset -c 0-3 /usr/bin/time -o t.txt fit":           "[fit] []",
		"conda install vllm":                                  "[conda install vllm] []",
		"env A=1":                                             "[env A=1] []",
		"timeout -s":                                          "[timeout -s] []",
	} {
		if got := fmt.Sprint(Unwrap(strings.Fields(text))); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for text := range plainCases {
		f.Add(text, false, false)
		f.Add(text, true, true)
	}
	f.Fuzz(func(t *testing.T, text string, script, ownList bool) {
		words := strings.Split(text, " ")
		if command, _ := Unwrap(words); len(command) == 0 || !slices.Equal(command, words[len(words)-len(command):]) {
			t.Errorf("%q is not an end of the words", command)
		}
		Read(Line{Commands: [][]string{words}}, func(string) string { return text })

		w := read(text, Line{Script: script, OwnList: ownList})
		if w.Count < All || w.Share < 0 || w.Share > 1 || (w.Names.Text == "") != (w.Names.Numbers() == nil) {
			t.Errorf("got %+v", w)
		}
		if slices.ContainsFunc(w.Names.Numbers(), func(n int) bool { return n < 0 || n > mostGPUs }) {
			t.Errorf("it names %v", w.Names.Numbers())
		}
	})
}
