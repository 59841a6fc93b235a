package gpu

import (
	"context"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// Sensors are a GPU's vital signs. One that it doesn't have is nil.
type Sensors struct {
	UtilizationPercent, Celsius, FanPercent *int
	Watts, LimitWatts                       *int
	// PowerState runs from 0, the fastest, to 15.
	PowerState *int
	Persistent *bool
}

// Sensors reads what it can.
func (d *Driver) Sensors(ctx context.Context, uuid string) Sensors {
	sensors, _ := query(ctx, d, uuid, func(handle nvml.Device) (Sensors, error) { // on an error they are all nil
		s := Sensors{
			UtilizationPercent: d.utilization(handle),
			Celsius: readSensor(d, handle, "nvmlDeviceGetTemperature", 1, func() (uint32, nvml.Return) {
				return handle.GetTemperature(nvml.TEMPERATURE_GPU)
			}),
			FanPercent: readSensor(d, handle, "nvmlDeviceGetFanSpeed", 1, handle.GetFanSpeed),
			Watts:      readSensor(d, handle, "nvmlDeviceGetPowerUsage", 1000, handle.GetPowerUsage),
			LimitWatts: readSensor(d, handle, "nvmlDeviceGetEnforcedPowerLimit", 1000, handle.GetEnforcedPowerLimit),
		}
		if state := readSensor(d, handle, "nvmlDeviceGetPerformanceState", 1, handle.GetPerformanceState); state != nil && *state != int(nvml.PSTATE_UNKNOWN) {
			s.PowerState = state
		}
		if mode := readSensor(d, handle, "nvmlDeviceGetPersistenceMode", 1, handle.GetPersistenceMode); mode != nil {
			s.Persistent = new(*mode == int(nvml.FEATURE_ENABLED))
		}
		return s, nil
	})
	return sensors
}

func (d *Driver) utilization(handle nvml.Device) *int {
	return readSensor(d, handle, "nvmlDeviceGetUtilizationRates", 1, func() (uint32, nvml.Return) {
		rates, code := handle.GetUtilizationRates()
		return rates.Gpu, code
	})
}

func readSensor[T ~int32 | ~uint32](d *Driver, handle nvml.Device, symbol string, perUnit int, read func() (T, nvml.Return)) *int {
	if !d.has(symbol) {
		return nil
	}
	value, code := read()
	if !d.succeeded(handle, code) {
		return nil
	}
	return new((int(value) + perUnit/2) / perUnit)
}
