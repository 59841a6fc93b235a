package watch

import "time"

const (
	// plateauLength is how long a job must work at one size before that says anything of its like.
	plateauLength = 30 * time.Second
	// plateauRise is the part by which its peak may creep up meanwhile.
	plateauRise = 0.05
)

// Plateau follows a job's peak on its own GPUs, and tells when it has worked at a steady size.
type Plateau struct {
	// Peak is the most that it has held on one GPU. Steady is what that was at the end of the first plateau, or 0.
	Peak, Steady int64

	base  int64
	since time.Duration
	// worked is set once it has since then: a job that only holds memory may still be loading its data.
	worked bool
}

// Observe takes the job's samples in order.
func (p *Plateau) Observe(sample Sample) {
	working := false
	for _, usage := range sample.GPUs {
		if usage.Granted {
			p.Peak, working = max(p.Peak, usage.Held(), usage.Peak), working || usage.Activity != Resting
		}
	}
	if p.Peak > p.base+part(p.base, plateauRise) || !p.worked || sample.Doubt != nil {
		p.base, p.since = p.Peak, sample.At
		p.worked = working && Holder{Bytes: p.Peak}.HasContext()
	}
	if p.Steady == 0 && working && sample.At-p.since >= plateauLength {
		p.Steady = p.Peak
	}
}
