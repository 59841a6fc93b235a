package job

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/history"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
	"vramrun/watch"
)

func openingLine(spec Spec, booking Booking) string {
	// Alike GPUs share a phrase, so that eight of them still make a short line.
	var phrases, labels []string
	for i, share := range booking.Shares {
		labels = append(labels, share.Label())
		if i+1 < len(booking.Shares) && describeShare(booking.Shares[i+1], false) == describeShare(share, false) {
			continue
		}
		phrases = append(phrases, strings.Join(labels, ", ")+" "+describeShare(share, len(labels) > 1))
		labels = nil
	}
	line := strings.Join(phrases, "; ")
	if booking.Queued {
		line += " after " + units.Duration(booking.Waited)
	}
	if !booking.Ceiling.IsZero() {
		line += ", ceiling " + booking.Ceiling.String()
	}
	if booking.daemon != nil {
		line += ", under MPS"
	}
	if spec.Yield {
		line += ", as a filler"
	}
	inferred := sayInferred(spec, booking)
	line += inferred
	most := spec.Rules.GPUsPerUser
	overCap := most > 0 && !spec.Yield && !booking.Nested && booking.Shares[0].Fraction*float64(booking.Pool) > most
	if booking.Pool > 1 && len(booking.Shares) == 1 && !spec.Given("gpus") && !overCap && inferred == "" {
		line += fmt.Sprintf("; 1 of %d allowed, -n all takes them all", booking.Pool)
	}
	return line
}

func describeShare(share selector.Share, several bool) string {
	booking := units.Bytes(share.Booked) + " booked"
	if share.Memory.Unified {
		booking = units.Bytes(share.Booked) + " of system memory booked"
	}
	switch {
	case share.Whole:
		booking = "booked whole"
	case several:
		booking += " on each"
	}
	return fmt.Sprintf("(%s), %s", share.Name, booking)
}

// shortestToldLull leaves out of the closing line the pause in which any program starts or saves.
const shortestToldLull = 4 * time.Second

func closingLine(r Result) string {
	var phrases []string
	for _, share := range r.Booking.Shares {
		booked := units.Bytes(share.Booked)
		switch peak := r.peakOn(share); {
		case peak == nil:
			phrases = append(phrases, fmt.Sprintf("peak unknown, %s booked on %s", booked, share.Label()))
		case *peak == 0:
			phrases = append(phrases, fmt.Sprintf("no use seen of %s booked on %s", booked, share.Label()))
		default:
			phrases = append(phrases, fmt.Sprintf("peak %s of %s booked on %s", units.Bytes(*peak), booked, share.Label()))
		}
	}
	line := fmt.Sprintf("%s; ran %s", voice.List(phrases, len(phrases)), units.Duration(r.Ran))
	if enough := smallerBooking(r); enough > 0 {
		line += fmt.Sprintf("; -m %s would do", units.FlagAtLeast(enough))
	}
	if lull := r.lull; lull.Notable(r.Ran) && lull.Length >= shortestToldLull && r.Spec.ResponseTo(watch.Idle) != cli.Ignore {
		line += fmt.Sprintf("; %s lay idle for %s, from %s on", units.Bytes(lull.Bytes), units.Duration(lull.Length), units.Duration(lull.Since))
		explained := slices.ContainsFunc(r.findings, func(f watch.Finding) bool { return f.Kind == watch.Idle || f.Kind == watch.Contexts })
		if !explained && lull.Cached() {
			line += " (" + watch.CacheCause + ")"
		}
	}
	return line
}

// smallerBooking is a --mem that would have done, or 0 unless far more was booked.
func smallerBooking(r Result) int64 {
	enough, booked := history.Booking(r.highestPeak()), r.Booking.Shares[0].Booked
	if !r.MeasuredInFull() || r.Spec.Exclusive || r.Spec.MemAuto || r.Spec.wants.Share > 0 || booked < max(2*enough, enough+2*units.GiB) {
		return 0
	}
	return enough
}
