package launcher

import (
	"cmp"
	"strconv"
	"strings"
)

// launchers are the programs whose own options say which GPUs they use.
var launchers = []struct {
	// names are its programs and modules.
	names string
	// switches are its options that take no value. It has them only if its options end at a script, which gets the rest.
	switches string
	read     func(*reader, options)
}{
	{"torchrun torch.distributed.run torch.distributed.launch", "standalone m module no_python run_path use_env virtual_local_rank", torchrun},
	{"accelerate accelerate-launch accelerate.commands.launch", "q quiet cpu multi_gpu tpu debug m module no_python same_network " +
		"enable_cpu_affinity downcast_bf16 use_deepspeed use_fsdp use_megatron_lm use_parallelism_config fp8_use_autocast_during_eval " +
		"dynamo_use_fullgraph dynamo_use_dynamic dynamo_use_regional_compilation", accelerate},
	{"deepspeed deepspeed.launcher.runner", "module no_python no_local_rank no_ssh no_ssh_check force_multi save_pid elastic_training bind_cores_to_rank", deepspeed},
	{"vllm vllm.entrypoints.openai.api_server vllm.entrypoints.openai.run_batch vllm.entrypoints.api_server", "", vllm},
	{"yolo ultralytics", "", ultralytics},
	// Their options are about another machine, a container or another job.
	{"ssh sbatch docker podman vramrun", "", nil},
}

// The options that are read in the arguments of any program.
const (
	countOptions = "nproc_per_node num_gpus num_gpu n_gpus n_gpu ngpus ngpu gpus_per_node n_gpus_per_node num_gpus_per_node tensor_parallel_size tp_size"
	nameOptions  = "gpu gpu_id gpuid gpu_idx gpu_index gpu_ids device device_id device_ids cuda_device cuda_id"
	// With one number these are a count to Lightning, and a name to many others.
	pluralOptions = "gpus devices"
)

// torchrun takes each option from a variable too, and any unambiguous start of an option's name.
// With --standalone it chooses its own port, which in old versions of PyTorch is always 29400.
func torchrun(r *reader, own options) {
	get := func(name string, abbreviations ...string) option {
		variable := "PET_" + strings.ToUpper(name)
		return cmp.Or(own.get(append(abbreviations, name)...), option{value: r.getenv(variable), text: variable + "=" + r.getenv(variable)})
	}
	if ranks := get("nproc_per_node", "nproc", "nproc_per"); ranks.value != "cpu" {
		r.ranks(number(ranks.value), ranks.text)
		r.takesAll = r.takesAll || Among("gpu auto", ranks.value)
	}
	r.torchruns++
	r.Port = Among("1 1:1", cmp.Or(get("nnodes", "nnode").value, "1")) && own.get("standalone") == option{} &&
		get("standalone").value+get("master_port").value+get("rdzv_endpoint").value+get("rdzv_backend").value == ""
}

// accelerate writes --gpu_ids into CUDA_VISIBLE_DEVICES. Its --num_processes is for all machines together.
func accelerate(r *reader, own options) {
	ids, ranks := own.get("gpu_ids"), own.get("num_processes")
	if own.get("cpu") == (option{}) && !r.physical(numbers(ids.value), ids.text) {
		r.ranks(number(ranks.value)/max(1, number(own.get("num_machines").value)), ranks.text)
		r.takesAll = r.takesAll || ranks.value == ""
	}
}

// deepspeed drops CUDA_VISIBLE_DEVICES when it is given --include, --exclude or --num_gpus. Some
// versions first check the slots against the number of GPUs that the variable showed.
func deepspeed(r *reader, own options) {
	include, count := own.get("include", "i"), own.get("num_gpus", "num_accelerators")
	_, slots, _ := strings.Cut(include.value, ":")
	if r.physical(numbers(slots), include.text) || r.physical(below(number(count.value)), count.text) {
		r.Names.ShowLower = true
	} else {
		r.ranks(0, "")
		r.takesAll, r.wholeMachine = true, cmp.Or(include.text, own.get("exclude", "e").text, r.wholeMachine)
	}
}

// vllmShare is the default of --gpu-memory-utilization. Older versions have 0.9.
const vllmShare = 0.92

func vllm(r *reader, own options) {
	if len(own) > 0 && Among("chat complete collect-env", own[0].text) || len(own) > 1 && own[0].text+" "+own[1].text == "bench serve" {
		return // these load no model
	}
	count, texts := 1, []string{}
	for _, size := range []option{
		own.get("tensor_parallel_size", "tp"), own.get("pipeline_parallel_size", "pp"),
		cmp.Or(own.get("data_parallel_size_local", "dpl"), own.get("data_parallel_size", "dp")),
	} {
		if number(size.value) > 1 {
			count, texts = min(count*number(size.value), mostGPUs), append(texts, size.text)
		}
	}
	r.count(count, strings.Join(texts, " "))
	r.Share = max(r.Share, cmp.Or(share(own.get("gpu_memory_utilization").value), vllmShare))
}

// share is 0 unless the value is a part of a GPU.
func share(value string) float64 {
	if part, err := strconv.ParseFloat(value, 64); err == nil && part > 0 && part <= 1 {
		return part
	}
	return 0
}

// ultralytics writes its device into CUDA_VISIBLE_DEVICES, without any "cuda:". A bare "cuda" is 0.
func ultralytics(r *reader, own options) {
	device := own.get("device")
	r.physical(numbers(strings.NewReplacer("cuda:", "", "cuda", "0").Replace(device.value)), device.text)
}
