package batch

import (
	"cmp"
	"slices"
	"strconv"

	"vramrun/internal/cli"
	"vramrun/internal/history"
	"vramrun/internal/units"
)

// regrow enlarges the booking of a line whose last attempt outgrew it.
func (b *batch) regrow(l *line) {
	if l.last.Job == nil {
		return
	}
	options, err := b.spec(l)
	if err != nil {
		return
	}
	ceiling, _ := options.Ceiling() // the batch has warned of a lost one
	var peak, booked int64
	limit := units.MaxBytes
	for _, device := range l.last.Job.Devices {
		if options.Mem.Bytes > 0 {
			// An earlier run may have enlarged it, which this one has yet to do.
			device.BookedBytes = min(device.BookedBytes, options.Mem.Bytes)
		}
		if device.PeakBytes != nil && *device.PeakBytes > device.BookedBytes && !device.Whole {
			peak, booked = max(peak, *device.PeakBytes), max(booked, device.BookedBytes)
		}
		if device.LimitBytes != nil {
			limit = min(limit, *device.LimitBytes)
		}
	}
	if peak == 0 {
		return
	}
	if ceiling.Bytes > 0 {
		limit = ceiling.Bytes // it may have changed since an earlier run
	} else if ceiling.IsZero() {
		limit = units.MaxBytes
	}
	// A tenth more always fits the GPU that held the peak, since a size that near means the card whole.
	sizes := []int64{peak + peak/4, peak + peak/10}
	if len(l.request.pool) == 0 {
		sizes = sizes[1:] // under Slurm nothing can tell whether more would fit
	}
	for _, size := range sizes {
		if size = min(size/units.MiB*units.MiB, limit); size > max(booked, options.Mem.Bytes) && b.tryBooking(l, size, ceiling) {
			b.voice.Say("line %s outgrew its %s, so it now books %s", l.id(), units.Bytes(booked), units.Bytes(size))
			return
		}
	}
}

// tryBooking gives the line this booking if it can be had.
func (b *batch) tryBooking(l *line, size int64, limit units.Size) bool {
	trial := *l
	trial.regrown = []cli.Flag{{Name: "mem", Value: exactly(units.Size{Bytes: size})}}
	if !limit.IsZero() {
		// From a lower layer, the limit would give way to the new flag.
		trial.regrown = append(trial.regrown, cli.Flag{Name: "limit", Value: exactly(limit)})
	}
	spec, err := b.spec(&trial)
	if err == nil {
		_, err = b.runner.check(spec)
	}
	if err == nil {
		l.regrown, l.request = trial.regrown, new(*l.request)
		l.request.mem = spec.Mem
	}
	return err == nil
}

func exactly(size units.Size) string {
	if size.Percent > 0 {
		return size.String()
	}
	return strconv.FormatFloat(float64(size.Bytes)/float64(units.KiB), 'f', -1, 64) + "K"
}

// outgrowth is the lines of one program that were given one size.
type outgrowth struct {
	lesson *lesson
	given  units.Size
}

func (b *batch) outgrow(key outgrowth, peak int64) { b.outgrown[key] = max(b.outgrown[key], peak) }

// followOutgrown has a line book what others like it have been measured at, if that is more than they were given. It reports whether that is a change.
func (r *local) followOutgrown(l *line) bool {
	if len(r.outgrown) == 0 {
		return false
	}
	key := outgrowth{r.lessonOf(l), l.given}
	peak := r.outgrown[key]
	if peak <= l.followed || peak <= l.request.mem.Bytes {
		return false
	}
	l.followed = peak
	spec, err := r.spec(l)
	if err != nil {
		return false
	}
	ceiling, _ := spec.Ceiling() // the batch has warned of a lost one
	// With its headroom, it may be more than a GPU has.
	size, most := int64(0), cmp.Or(ceiling.Bytes, units.MaxBytes)
	if !slices.ContainsFunc([]int64{history.Booking(peak), peak}, func(wanted int64) bool {
		size = min(wanted, most)
		return size > l.request.mem.Bytes && r.tryBooking(l, size, ceiling)
	}) {
		return false
	}
	if size > scale(key.lesson.said, 1.1) {
		key.lesson.said = size
		r.voice.Announce("a %s has held %s against its -m %s, so line %s and those like it now book %s", r.noun(), units.Bytes(peak), l.given, l.id(), units.Bytes(size))
	}
	return true
}
