// Package gpu is the only importer of go-nvml. It hands out plain values and
// keeps the driver's quirks to itself.
//
// No call crashes on a driver that lacks a symbol, and none waits for the
// driver beyond its context or its time-out.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"vramrun/internal/voice"
)

var (
	// ErrAbsent means that there is no NVIDIA driver or GPU here, as opposed to a broken one.
	ErrAbsent = errors.New("no GPU")
	// ErrUnsupported means that this driver or device will never answer the query.
	ErrUnsupported = errors.New("not supported here")
	// ErrHung means that a driver call has not returned in time.
	ErrHung = errors.New("the driver does not answer")
)

const (
	// Without persistence mode, a large machine takes half a minute to start its GPUs.
	defaultStartTimeout = 2 * time.Minute
	defaultQueryTimeout = 10 * time.Second

	versionSubject = "version"
)

// Driver is an initialised NVML. It is safe for concurrent use, and lasts as
// long as the process: shutting it down would only delay the exit.
type Driver struct {
	// Devices are the working GPUs and MIG instances, in nvidia-smi's order.
	Devices []Device
	// Faults are the GPUs that the driver counts but that cannot be used.
	Faults []Fault

	library nvml.Interface
	handles map[string]nvml.Device
	// doubts has, by UUID, a health query that failed when the GPU was opened.
	doubts       map[string]error
	queryTimeout time.Duration
	// Under the deadline that Open was given, a query gets only deadlineTimeout.
	deadline        time.Time
	deadlineTimeout time.Duration
	// fixedTimeout is set if the user chose the time-out, which is then never stretched.
	fixedTimeout bool
	started      atomic.Bool
	garbledLists bool
	outstanding  sync.Map // subject, such as a UUID, to the *call that has not returned
	meter        meter
	// resetRequired has the handles on which some call has said so.
	resetRequired sync.Map
}

// Open starts the driver and lists the GPUs. A timeout of 0 means the defaults.
func Open(ctx context.Context, timeout time.Duration) (*Driver, error) {
	d := &Driver{handles: map[string]nvml.Device{}, doubts: map[string]error{}, queryTimeout: timeout, fixedTimeout: timeout != 0}
	startTimeout := timeout
	if timeout == 0 {
		startTimeout, d.queryTimeout = defaultStartTimeout, defaultQueryTimeout
	}
	if deadline, set := ctx.Deadline(); set {
		// One hung GPU must leave time to use the others.
		d.deadline, d.deadlineTimeout = deadline, min(d.queryTimeout, max(time.Until(deadline)/3, time.Second))
	}
	count, err := bounded(ctx, d, "init", startTimeout, d.start)
	if errors.Is(err, ErrHung) {
		return nil, voice.WithHint(err, "see whether nvidia-smi hangs too, and look for Xid errors in dmesg; for a driver that is only slow, raise VRAMRUN_DRIVER_TIMEOUT")
	}
	if err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, fmt.Errorf("%w: the NVIDIA driver is loaded but lists none", ErrAbsent)
	}
	return d, d.enumerate(ctx, count, startTimeout)
}

func (d *Driver) timeoutIn(ctx context.Context) time.Duration {
	if deadline, set := ctx.Deadline(); set && deadline.Equal(d.deadline) {
		return d.deadlineTimeout
	}
	return d.queryTimeout
}

// initResult is what came of initialising the library.
type initResult struct {
	library nvml.Interface
	code    nvml.Return
	took    time.Duration
}

var initLibrary = sync.OnceValue(func() initResult {
	library, began := nvml.New(), time.Now()
	return initResult{library, library.Init(), time.Since(began)}
})

// Prestart begins the slow part of Open in the background, for a caller that has to wait for something else first.
func Prestart() { go initLibrary() }

// start initialises the library, and counts the GPUs.
func (d *Driver) start() (int, error) {
	result := initLibrary()
	if result.code != nvml.SUCCESS {
		return 0, startError(result.code)
	}
	d.library, d.meter.start = result.library, result.took // nobody else has the Driver yet
	d.garbledLists = d.enlargedProcessStruct()
	count, code := d.library.DeviceGetCount()
	d.started.Store(true)
	return count, failure("counting GPUs", code)
}

func startError(code nvml.Return) error {
	switch code {
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return fmt.Errorf("%w: the NVIDIA driver's libnvidia-ml.so.1 was not found", ErrAbsent)
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return fmt.Errorf("%w: the NVIDIA kernel driver is not loaded", ErrAbsent)
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return voice.WithHint(errors.New("driver/library version mismatch: the NVIDIA kernel module and libnvidia-ml differ, usually after an upgrade"),
			"reboot, or reload the nvidia kernel modules")
	case nvml.ERROR_NO_PERMISSION:
		return voice.WithHint(errors.New("the NVIDIA driver refuses this user"),
			"check the permissions of /dev/nvidia*; some systems want you in the video group")
	default:
		return voice.WithHint(failure("starting the NVIDIA driver", code), "see whether nvidia-smi works")
	}
}

// Version returns the driver's version, such as "570.86.15".
func (d *Driver) Version(ctx context.Context) (string, error) {
	return bounded(ctx, d, versionSubject, d.queryTimeout, func() (string, error) {
		version, code := d.library.SystemGetDriverVersion()
		return version, failure("reading the driver's version", code)
	})
}

// has guards a call: one to a symbol that the library lacks kills the process.
func (d *Driver) has(symbol string) bool { return d.library.Extensions().LookupSymbol(symbol) == nil }

// UnderWSL reports true where Windows owns the GPU and keeps its own use of it out of sight.
var UnderWSL = sync.OnceValue(func() bool {
	_, err := os.Stat("/dev/dxg")
	return err == nil
})

func failure(doing string, code nvml.Return) error {
	switch code {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_FUNCTION_NOT_FOUND:
		return fmt.Errorf("%s: %w", doing, ErrUnsupported)
	default:
		return fmt.Errorf("%s: %w", doing, code)
	}
}

// query runs ask on a device's handle, under the query time-out.
func query[T any](ctx context.Context, d *Driver, uuid string, ask func(nvml.Device) (T, error)) (T, error) {
	return metered(ctx, d, uuid, &d.meter.queries, ask)
}

// metered is query for any kind of call.
func metered[T any](ctx context.Context, d *Driver, uuid string, kind *latest, ask func(nvml.Device) (T, error)) (T, error) {
	handle, ok := d.handles[uuid]
	if !ok {
		var none T
		return none, fmt.Errorf("no device %s", uuid)
	}
	return bounded(ctx, d, uuid, d.timeoutIn(ctx), func() (T, error) {
		defer d.meter.note(kind, time.Now())
		value, err := ask(handle)
		if ResetCauseOf(err) != "" {
			d.resetRequired.Store(handle, true)
		}
		return value, err
	})
}
