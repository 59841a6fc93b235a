package job

import (
	"context"
	"errors"
	"fmt"
	"os"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/voice"
	"vramrun/launch"
	selector "vramrun/select"
)

// Vetter judges the requests of a batch's lines before any of them starts, on one open driver.
type Vetter struct {
	driver *gpu.Driver
	// absent is why there is no driver.
	absent   error
	silence  *voice.Voice
	verdicts map[string]verdict
}

type verdict struct {
	pool []string
	err  error
}

// NewVetter fails if the driver is broken, but not if there is none.
func NewVetter(ctx context.Context, options cli.Options) (*Vetter, error) {
	driver, err := gpu.Open(ctx, options.DriverTimeout)
	if err != nil && !errors.Is(err, gpu.ErrAbsent) {
		return nil, err
	}
	return &Vetter{driver: driver, absent: err, silence: voice.New(os.Stderr, voice.Quiet), verdicts: map[string]verdict{}}, nil
}

// Vet fails if a job with these options and this environment could never start.
// Otherwise it returns the UUIDs of the GPUs that it may use: none for a run on the CPU.
func (v *Vetter) Vet(ctx context.Context, options cli.Options, env launch.Env) (pool []string, err error) {
	j := &job{options: options, env: env, voice: v.silence, driver: v.driver, ledger: ledger.At(options.LedgerDir)}
	if options.MPS && v.absent == nil {
		if _, err := j.mpsTool(); err != nil {
			return nil, err
		}
	}
	request := j.request()
	visible, narrowed := env.Lookup(visibleVariable)
	alike := request
	alike.Name, alike.Visible, alike.Allocation, alike.OnQueued = "", nil, nil, nil
	key := fmt.Sprintf("%#v %q %v %q", alike, visible, narrowed, options.LedgerDir)
	found, known := v.verdicts[key]
	if !known {
		request.ID = ledger.NewID()
		found.pool, found.err = v.preview(ctx, j.ledger, request)
		v.verdicts[key] = found
	}
	if !errors.Is(found.err, gpu.ErrAbsent) {
		return found.pool, found.err
	}
	if options.CPUFallback {
		return nil, nil
	}
	return nil, hintFallback(found.err)
}

func (v *Vetter) preview(ctx context.Context, l *ledger.Ledger, request selector.Request) ([]string, error) {
	if v.absent != nil {
		return nil, v.absent
	}
	_, err := selector.Preview(ctx, selector.Machine{Driver: v.driver, Ledger: l, Voice: v.silence}, request)
	if err != nil && !errors.Is(err, selector.ErrWaitOver) {
		return nil, err
	}
	return v.uuids(request)
}

// Visible returns the UUIDs of the GPUs that a value of CUDA_VISIBLE_DEVICES names.
func (v *Vetter) Visible(value string) []string {
	if v.absent != nil {
		return nil
	}
	uuids, _ := v.uuids(selector.Request{Visible: &value}) // an error means none
	return uuids
}

func (v *Vetter) uuids(request selector.Request) (uuids []string, err error) {
	devices, err := selector.Pool(request, v.driver)
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		uuids = append(uuids, device.UUID)
	}
	return uuids, nil
}
