// Floor is the least that a program like vramrun can do, for the benchmarks to
// compare with: it reads each GPU once, runs the command on the emptiest, and waits.
package main

import (
	"log"
	"os"
	"os/exec"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

func main() {
	must(nvml.Init())
	count, code := nvml.DeviceGetCount()
	must(code)
	emptiest, most := "", uint64(0)
	for index := range count {
		device, code := nvml.DeviceGetHandleByIndex(index)
		must(code)
		uuid, code := device.GetUUID()
		must(code)
		memory, code := device.GetMemoryInfo()
		must(code)
		if memory.Free > most {
			emptiest, most = uuid, memory.Free
		}
	}
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Env = append(os.Environ(), "CUDA_VISIBLE_DEVICES="+emptiest)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
}

func must(code nvml.Return) {
	if code != nvml.SUCCESS {
		log.Fatal(code)
	}
}
