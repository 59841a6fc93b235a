package batch

import (
	"strings"
	"testing"

	"vramrun/internal/batch/plan"
)

func lineOf(text string) *line {
	words := strings.Fields(text)
	for len(words) > 1 && strings.Contains(words[0], "=") {
		words = words[1:]
	}
	return &line{Line: plan.Line{Key: text, Text: text, Commands: [][]string{words}}, request: &request{gpus: 1}}
}

func TestWhatACommandWantsOfGPUs(t *testing.T) {
	for text, want := range map[string][2]int{
		"torchrun --nproc_per_node=8 t.py":                  {8, 0},
		"torchrun --nproc-per-node 1 t.py":                  {1, 0},
		"python -m torch.distributed.launch t.py":           {3, 0},
		"accelerate launch --num_processes 4 t.py":          {4, 0},
		"deepspeed --num_gpus=2 t.py":                       {2, 0},
		"vllm serve m --tensor-parallel-size 4":             {4, 0},
		"python t.py trainer.devices=4":                     {4, 0},
		"python t.py --gpus 0,1":                            {2, 0},
		"python t.py --device cuda:2":                       {0, 2},
		"python t.py device=cuda:3 --gpu_id 1":              {0, 3},
		"python t.py --gpu -1 --num_processes 8 --seed 3":   {0, 0},
		"python t.py --deepspeed ds.json --device cuda":     {0, 0},
		"python t.py --strategy deepspeed --gpu-memory 200": {0, 0},
	} {
		if d := demandOf(strings.Fields(text), "0,1,2"); d.count != want[0] || d.last != want[1] {
			t.Errorf("%s: got %+v, want %v", text, d, want)
		}
	}
}

func TestALaunchersPort(t *testing.T) {
	for text, want := range map[string]string{
		"torchrun t.py --master_port 1":               "29500",
		"python -m torch.distributed.run t.py":        "29500",
		"PET_MASTER_PORT=7 torchrun t.py":             "7",
		"torchrun --rdzv-endpoint=localhost:9 t.py":   "9",
		"torchrun --rdzv_backend c10d t.py":           "29400",
		"torchrun --standalone t.py":                  "",
		"torchrun --master_port=$((RANDOM+99)) t.py":  "",
		"torchrun --rdzv_endpoint=localhost:0 t.py":   "",
		"accelerate launch t.py":                      "",
		"deepspeed --master_port 29501 t.py --seed 1": "29501",
	} {
		l := lineOf(text)
		if _, port := new(batch).portOf(l, l.Commands[0]); port != want {
			t.Errorf("%s: got %q, want %q", text, port, want)
		}
	}
}

func TestWhichLinesAreAlike(t *testing.T) {
	for form, alike := range map[string]bool{
		"python t.py --lr {0.1,0.01}":            true,
		"python t.py --lr {1e-3,-1}":             true,
		"python t.py --task {a,b}":               true,
		"python t.py seed={1,2}":                 true,
		"python t.py {1,2}":                      true,
		"python t.py --model_seed {1,2}":         true,
		"python t.py --out runs/7b_{1,2}.json":   true,
		"SEED={1,2} python t.py":                 true,
		"CUDA_VISIBLE_DEVICES={0,1} python t.py": true,

		"python {a,b}.py":                         false,
		"python {x,y}/t.py":                       false,
		"python -m {a,b}":                         false,
		"python t.py {train,eval}":                false,
		"python t.py --{amp,fast}":                false,
		"python t.py --batch-size {32,64}":        false,
		"python t.py --train_bs={32,64}":          false,
		"python t.py -b {32,64}":                  false,
		"python t.py -b{32,64}":                   false,
		"python t.py --img 640 {480,960}":         false,
		"python t.py model.name={a,b}":            false,
		"python t.py --max_seq_length {512,1024}": false,
		"python t.py configs/{a,b}.yaml":          false,
		"python t.py --path org/x-{7,13}b":        false,
		"python t.py --path org/x-{0.5,1.5}B":     false,
		"python t.py -a resnet{18,152}":           false,
		"python t.py --name gpt2-{medium,large}":  false,
		"gpujob alloc {4,8}G":                     false,
		"BATCH={32,64} python t.py":               false,
	} {
		parts := strings.FieldsFunc(form+" ", func(r rune) bool { return strings.ContainsRune("{,}", r) })
		first, second := lineOf(parts[0]+parts[1]+parts[3]), lineOf(parts[0]+parts[2]+parts[3])
		if got := likenessOf(first) == likenessOf(second); got != alike {
			t.Errorf("%s: alike is %v", form, got)
		}
	}
}
