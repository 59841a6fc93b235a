package selector

import (
	"context"
	"time"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/voice"
)

// Machine is where a request is made.
type Machine struct {
	Driver *gpu.Driver
	Ledger *ledger.Ledger
	Voice  *voice.Voice
}

// host is a Machine with a driver and a clock that a test can replace.
type host struct {
	driver  driver
	devices []gpu.Device
	faults  []gpu.Fault
	clock   clock
	ledger  *ledger.Ledger
	voice   *voice.Voice
	// doubts has the cards that showed a sign of trouble when a request was about to take them.
	doubts map[string]error
}

func (m Machine) host() host {
	return host{driver: m.Driver, devices: m.Driver.Devices, faults: m.Driver.Faults, clock: systemClock{}, ledger: m.Ledger, voice: m.Voice}
}

// driver is what this package asks of a *gpu.Driver.
type driver interface {
	Memory(ctx context.Context, uuid string) (gpu.Memory, error)
	Mode(ctx context.Context, uuid string) (gpu.Mode, error)
	List(ctx context.Context, uuid string, lists gpu.Lists) ([]gpu.Process, error)
	Utilization(ctx context.Context, uuid string) (int, error)
	Distance(ctx context.Context, a, b string) int
	ProcessLoads(ctx context.Context, uuid string) (map[int]int, error)
	DrivesDisplay(ctx context.Context, uuid string) bool
	Health(context.Context, gpu.Device) gpu.Health
	Costs() gpu.Costs
	IndicesReliable() bool
	IndexReliable(gpu.Device) bool
}

type clock interface {
	Now() time.Time
	After(time.Duration) <-chan time.Time
}

type systemClock struct{}

func (systemClock) Now() time.Time                         { return time.Now() }
func (systemClock) After(d time.Duration) <-chan time.Time { return time.After(d) }
