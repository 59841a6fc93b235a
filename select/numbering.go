package selector

import (
	"fmt"
	"slices"
	"strings"

	"vramrun/internal/gpu"
	"vramrun/internal/voice"
)

// checkNumbering refuses indices that may be CUDA's fastest-first ones. Only CUDA knows that order,
// and starting it would cost every launch. Among GPUs of one model it is nvidia-smi's.
func checkNumbering(request Request, inherited DeviceList, devices []gpu.Device) error {
	if !request.FastestFirst {
		return nil
	}
	var models []string
	for _, device := range devices {
		model, _, _ := strings.Cut(device.Name, " MIG ")
		models = appendNew(models, []string{model})
	}
	isIndex := func(name deviceName) bool { return name.uuid == "" }
	fromSlurm := request.Allocation != nil && request.Visible != nil && *request.Allocation == *request.Visible
	var list string
	switch {
	case len(models) < 2:
		return nil
	case slices.ContainsFunc(inherited, isIndex) && !fromSlurm:
		list = "CUDA_VISIBLE_DEVICES=" + *request.Visible
	case slices.ContainsFunc(request.Devices, isIndex) && !request.Rules.DefaultDevices:
		list = "--devices " + request.Devices.String()
	default:
		return nil
	}
	return voice.WithHint(fmt.Errorf("%s is ambiguous: CUDA_DEVICE_ORDER=FASTEST_FIRST may number %s otherwise than nvidia-smi does", list, voice.List(models, 4)),
		"give UUIDs from nvidia-smi -L, or use --model; or if you mean nvidia-smi's indices, unset CUDA_DEVICE_ORDER")
}
