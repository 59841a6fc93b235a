package watch

import (
	"testing"
	"time"
)

func TestTimeInWhichNobodyWatchedIsUnmeasured(t *testing.T) {
	for name, c := range map[string]struct {
		samples                 []time.Duration
		ran, interval, callTime time.Duration
		want                    int
	}{
		"late samples":                   {samples: []time.Duration{4 * sec, 8 * sec, 12 * sec}, ran: 16 * sec},
		"a gap":                          {samples: []time.Duration{sec, 7 * sec}, ran: 7 * sec, want: 1},
		"two gaps":                       {samples: []time.Duration{6 * sec, 12 * sec}, ran: 18 * sec, want: 1},
		"a gap up to the end":            {samples: []time.Duration{4 * sec, 8 * sec}, ran: 14 * sec, want: 1},
		"most of a short run":            {ran: 3 * sec, want: 1},
		"a run shorter than a sample":    {ran: sec / 2},
		"a chosen interval":              {samples: []time.Duration{mins, 2*mins + 4*sec}, ran: 3 * mins, interval: mins},
		"a gap beyond a chosen interval": {samples: []time.Duration{mins, 2*mins + 6*sec}, ran: 3 * mins, interval: mins, want: 1},
		"a queue on a slow driver":       {samples: []time.Duration{sec, 13 * sec}, ran: 25 * sec, callTime: sec},
		"a hang on a slow driver":        {samples: []time.Duration{sec, 23 * sec}, ran: 23 * sec, callTime: sec, want: 1},
	} {
		tr := trace{interval: c.interval, processes: trainer(flat(9000))}
		d := &unmeasured{job: tr.job()}
		var findings []Finding
		for _, at := range c.samples {
			sample := tr.sample(at)
			sample.CallTime = c.callTime
			findings = append(findings, d.Observe(sample)...)
		}
		if findings = append(findings, d.Finish(c.ran)...); len(findings) != c.want {
			t.Errorf("%s: %v, want %d findings", name, findings, c.want)
		}
	}
}
