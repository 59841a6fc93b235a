package batch

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"vramrun/internal/gpu"
	"vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/mps"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// checker finds out whether lines could ever start on this machine, on one open driver.
type checker struct {
	driver *gpu.Driver
	// absent is why there is no driver.
	absent error
	// dryRun is set if the lines may be meant for another machine.
	dryRun  bool
	silence *voice.Voice
	// known has what is known of each kind of request, since a preview costs driver calls.
	known map[kind]*answers
}

// kind is all that decides whether a request could be granted, except for its size.
type kind struct {
	visible, devices, model, ledgerDir string
	gpus                               int
	pooled, exclusive, byIndex, mps    bool
	// defaultDevices is set if the devices are the site's, which name no reserved GPU.
	defaultDevices bool
	fastestFirst   bool
	// unit is that of the size: a byte, a part of a percent, or zero for a whole GPU.
	unit units.Size
	// limit is zero unless it may be below the size on some GPUs.
	limit     units.Size
	memYields bool
	// asked is what the command's words add.
	asked string
}

// answers are for one kind of request. A size that fits stands for all that are smaller.
type answers struct {
	// refusal holds for any size.
	refusal error
	pool    []string
	// In the kind's unit, fits is the most that is known to fit, and fails the least that is known not to.
	fits, fails int64
	errs        map[int64]error
	previews    int
}

// percentParts is how finely percentages are told apart.
const percentParts = 1 << 20

// kindOf also returns the request's size, in the kind's unit.
func kindOf(spec job.Spec, request selector.Request) (k kind, size int64) {
	k = kind{
		model: request.Model, ledgerDir: spec.LedgerDir, gpus: request.Count,
		exclusive: request.Exclusive, byIndex: request.ByIndex, mps: spec.MPS, defaultDevices: request.Rules.DefaultDevices,
		fastestFirst: request.FastestFirst, asked: fmt.Sprint(request.Names, request.AtMost, request.Takes, request.Filler),
	}
	if k.pooled = request.Visible != nil; k.pooled {
		k.visible = *request.Visible
	}
	if request.Devices != nil {
		k.devices = fmt.Sprint(request.Devices)
	}
	if !request.Mem.IsZero() && request.MemoryLimit != request.Mem && !request.Mem.Below(request.MemoryLimit) {
		k.limit, k.memYields = request.MemoryLimit, request.MemYields
	}
	switch mem := request.Mem; {
	case mem.Percent == 100 || mem.IsZero():
		return k, 1
	case mem.Percent > 0:
		k.unit.Percent = 1.0 / percentParts
		return k, int64(math.Ceil(mem.Percent * percentParts))
	default:
		k.unit.Bytes = 1
		return k, mem.Bytes
	}
}

// check returns the UUIDs of the GPUs that a job may use: none for a run on the CPU.
func (c *checker) check(spec job.Spec) (pool []string, err error) {
	request := spec.Request()
	if request.MemYields && request.MemoryLimit.Below(request.Mem) {
		request.Mem = request.MemoryLimit
	}
	k, size := kindOf(spec, request)
	known := c.known[k]
	if known == nil {
		known = &answers{refusal: c.checkAllocation(request), fails: math.MaxInt64, errs: map[int64]error{}}
		if known.refusal == nil && spec.MPS && c.absent == nil {
			_, known.refusal = mps.LocateFor(nil, spec.Env, 0) // it is only looked for, not run
		}
		c.known[k] = known
	}
	if known.refusal != nil {
		return nil, known.refusal
	}
	if err = c.checkSize(k, known, request, size); err == nil {
		return known.pool, nil
	}
	if errors.Is(err, gpu.ErrAbsent) && (spec.CPUFallback || c.dryRun) {
		return nil, nil
	}
	return nil, job.HintFallback(job.NameSiteDefaults(spec, err))
}

// checkSize needs a few dozen previews for any number of sizes.
func (c *checker) checkSize(k kind, known *answers, request selector.Request, size int64) error {
	switch {
	case size <= known.fits:
		return nil
	case known.errs[size] != nil:
		return known.errs[size]
	case size >= known.fails && len(known.errs) > mostMessages:
		if err := known.errs[known.fails]; err != nil && !errors.Is(err, selector.ErrNeverFits) {
			return err
		}
		return errTooLarge
	}
	try := func(size int64) error {
		request.ID, known.previews = ledger.NewID(), known.previews+1
		pool, err := c.preview(ledger.At(k.ledgerDir), request)
		if err == nil {
			known.pool, known.fits = pool, max(known.fits, size)
		} else {
			known.fails = min(known.fails, size)
		}
		return err
	}
	err := try(size)
	if err != nil {
		known.errs[size] = err
	}
	// A file with many sizes is worth a search for the largest that fits, one step for each size that was in doubt.
	const fewSizes = 4
	if known.previews > fewSizes && known.fits > 0 {
		guess := min(2*known.fits, known.fits+(known.fails-known.fits)/2)
		request.Mem = units.Size{Bytes: guess * k.unit.Bytes, Percent: min(100, float64(guess)*k.unit.Percent)}
		request.MemoryLimit, request.MemYields = k.limit, k.memYields
		_ = try(guess) // only its bounds matter
	}
	return err
}

var errTooLarge = errors.New("its size can never fit")

func (c *checker) preview(l *ledger.Ledger, request selector.Request) ([]string, error) {
	if c.absent != nil {
		return nil, c.absent
	}
	_, err := selector.Preview(context.Background(), selector.Machine{Driver: c.driver, Ledger: l, Voice: c.silence}, request)
	if err != nil && !errors.Is(err, selector.ErrWaitOver) {
		return nil, err
	}
	return c.pool(request), nil
}

// checkAllocation keeps a line's own pool within what Slurm gave this batch. The line's
// vramrun can't: it sees that pool in place of Slurm's.
func (c *checker) checkAllocation(request selector.Request) error {
	given, own := request.Allocation, request.Visible
	if c.absent != nil || given == nil || own == nil || *own == *given {
		return nil
	}
	allowed := c.pool(selector.Request{Visible: given})
	if slices.ContainsFunc(c.pool(selector.Request{Visible: own}), func(uuid string) bool { return !slices.Contains(allowed, uuid) }) {
		return voice.WithHint(fmt.Errorf("its %s goes outside the GPUs that Slurm gave, which are %q", poolVariable, *given),
			"remove it, and the line gets one of those")
	}
	return nil
}

// capacities has the size of each GPU that tells it.
func (c *checker) capacities() (sizes []int64) {
	if c.absent != nil {
		return nil
	}
	for _, device := range c.driver.Devices {
		if memory, err := c.driver.Memory(context.Background(), device.UUID); err == nil {
			sizes = append(sizes, memory.Usable)
		}
	}
	return sizes
}

func (c *checker) pool(request selector.Request) (uuids []string) {
	devices, _ := selector.Pool(request, c.driver) // an error means none
	for _, device := range devices {
		uuids = append(uuids, device.UUID)
	}
	return uuids
}
