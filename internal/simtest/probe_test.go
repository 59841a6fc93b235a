package simtest_test

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"

	"vramrun/internal/simtest"
)

const probeName = "nvml-probe"

// nvml prepares a process that answers queries through the real go-nvml, one a
// line. It is this test binary, since the loader reads LD_LIBRARY_PATH only at start.
func nvml(t *testing.T, m *simtest.Machine, queries string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := m.Command(self, strings.Fields(queries)...)
	cmd.Args[0] = probeName
	return cmd
}

// probe starts at GPU 0; the queries gpu:N and mig:K move to another device.
func probe(queries []string) {
	if ret := gonvml.Init(); ret != gonvml.SUCCESS {
		fmt.Println(ret)
		return
	}
	device, _ := gonvml.DeviceGetHandleByIndex(0) // Some machines have none.
	for _, query := range queries {
		name, arg, _ := strings.Cut(query, ":")
		n, _ := strconv.Atoi(arg) // Not every argument is a number.
		var answer any
		var ret gonvml.Return
		switch name {
		case "gpu":
			device, ret = gonvml.DeviceGetHandleByIndex(n)
		case "mig":
			device, ret = device.GetMigDeviceHandleByIndex(n)
		case "has":
			answer = gonvml.Extensions().LookupSymbol(arg) == nil
		default:
			answer, ret = ask(device, name, n)
		}
		if ret != gonvml.SUCCESS {
			fmt.Println(ret)
		} else if answer != nil {
			fmt.Println(answer)
		}
	}
}

func ask(d gonvml.Device, query string, n int) (any, gonvml.Return) {
	switch query {
	case "version":
		return gonvml.SystemGetDriverVersion()
	case "cuda":
		return gonvml.SystemGetCudaDriverVersion()
	case "count":
		return gonvml.DeviceGetCount()
	case "uuid":
		return d.GetUUID()
	case "name":
		return d.GetName()
	case "index":
		return d.GetIndex()
	case "minor":
		return d.GetMinorNumber()
	case "pci":
		pci, ret := d.GetPciInfo()
		return fmt.Sprintf("%x %c%c", pci.Bus, pci.BusId[9], pci.BusId[10]), ret
	case "mode":
		return d.GetComputeMode()
	case "persistence":
		return d.GetPersistenceMode()
	case "mig-mode":
		current, _, ret := d.GetMigMode()
		return current, ret
	case "display":
		return d.GetDisplayActive()
	case "recovery":
		fields := []gonvml.FieldValue{{FieldId: gonvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
		ret := d.GetFieldValues(fields)
		return fields[0].Value[0], max(ret, gonvml.Return(fields[0].NvmlReturn))
	case "mig-slots":
		return d.GetMaxMigDeviceCount()
	case "temperature":
		return d.GetTemperature(gonvml.TEMPERATURE_GPU)
	case "fan":
		return d.GetFanSpeed()
	case "power":
		return d.GetPowerUsage()
	case "power-limit":
		return d.GetEnforcedPowerLimit()
	case "pstate":
		return d.GetPerformanceState()
	case "memory1":
		m, ret := d.GetMemoryInfo()
		return fmt.Sprintf("total=%d free=%d used=%d", m.Total>>20, m.Free>>20, m.Used>>20), ret
	case "memory":
		m, ret := d.GetMemoryInfo_v2()
		return fmt.Sprintf("reserved=%d free=%d used=%d", m.Reserved>>20, m.Free>>20, m.Used>>20), ret
	case "compute":
		return processes(d.GetComputeRunningProcesses())
	case "graphics":
		return processes(d.GetGraphicsRunningProcesses())
	case "mps":
		return processes(d.GetMPSComputeRunningProcesses())
	case "utilization":
		rates, ret := d.GetUtilizationRates()
		return rates.Gpu, ret
	case "samples":
		samples, ret := d.GetProcessUtilization(0)
		var words []string
		for _, s := range samples {
			words = append(words, fmt.Sprintf("%d=%d%%", s.Pid, s.SmUtil))
		}
		return strings.Join(words, " "), ret
	case "peer":
		peer, ret := gonvml.DeviceGetHandleByIndex(n)
		if ret != gonvml.SUCCESS {
			return nil, ret
		}
		level, ret := d.GetTopologyCommonAncestor(peer)
		status, ret2 := d.GetP2PStatus(peer, gonvml.P2P_CAPS_INDEX_NVLINK)
		return fmt.Sprintf("level=%d nvlink=%t", level, status == gonvml.P2P_STATUS_OK), max(ret, ret2)
	}
	panic("unknown query " + query)
}

func processes(list []gonvml.ProcessInfo, ret gonvml.Return) (any, gonvml.Return) {
	if len(list) == 0 {
		return "none", ret
	}
	var words []string
	for _, p := range list {
		size := fmt.Sprintf("%dM", p.UsedGpuMemory>>20)
		if p.UsedGpuMemory == math.MaxUint64 {
			size = "unknown"
		}
		words = append(words, fmt.Sprintf("%d=%s", p.Pid, size))
	}
	return strings.Join(words, " "), ret
}
