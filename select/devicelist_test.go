package selector

import (
	"fmt"
	"strings"
	"testing"

	"vramrun/internal/gpu"
)

var someDevices = []gpu.Device{
	{Index: 0, UUID: "GPU-8f3c0000-aa"}, {Index: 1, UUID: "GPU-8f3d0000-bb"}, {Index: 2, UUID: "GPU-12345678-cc"},
	{Index: 3, UUID: "MIG-77770000-dd", Parent: "GPU-abcd0000-ee"}, {Index: 3, Slot: 1, UUID: "MIG-77771111-ff", Parent: "GPU-abcd0000-ee"},
}

func selectDevices(text string) ([]gpu.Device, error) {
	list, err := ParseDeviceList(text)
	if err != nil {
		return nil, err
	}
	p, err := newPool(Request{Devices: list}, someDevices, nil)
	return p.devices, err
}

func TestDeviceLists(t *testing.T) {
	for text, want := range map[string]string{
		"2, 0": "GPU 2,GPU 0,", "0-1,1": "GPU 0,GPU 1,", "gpu-8F3D": "GPU 1,", "8f3c": "GPU 0,", "12345678": "GPU 2,",
		"3": "GPU 3 MIG 0,GPU 3 MIG 1,", "GPU-abcd": "GPU 3 MIG 0,GPU 3 MIG 1,", "MIG-77771": "GPU 3 MIG 1,",
		"1-0": "runs backwards", "0,": "is not a GPU", "cuda:0": "is not a GPU", "-1": "is not a GPU",
		"0-4": "there is no GPU 4", "GPU-8f3": "start of 2 UUIDs", "MIG-7777": "start of 2 UUIDs",
	} {
		devices, err := selectDevices(text)
		got := ""
		for _, device := range devices {
			got += device.Label() + ","
		}
		if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %s %v, want %s", text, got, err, want)
		}
	}
}

func FuzzDeviceList(f *testing.F) {
	for _, seed := range []string{"0", "0-3,1", "GPU-8f3c", "MIG-GPU-abcd/1/0", "NoDevFiles", "0,2,-1,1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		named, namedErr := selectDevices(text)
		inherited, inheritedErr := newPool(Request{Visible: &text}, someDevices, nil)
		if namedErr != nil {
			return
		}
		if len(named) == 0 || len(appendNew(nil, named)) != len(named) {
			t.Fatalf("%q selects %v", text, named)
		}
		if inheritedErr != nil || fmt.Sprint(inherited.devices) != fmt.Sprint(named) {
			t.Fatalf("%q is %v as --devices, but %v, %v as the pool", text, named, inherited.devices, inheritedErr)
		}
	})
}
