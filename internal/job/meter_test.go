package job

import (
	"testing"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/units"
	"vramrun/internal/usage"
	selector "vramrun/select"
	"vramrun/watch"
)

func TestTheMeterSortsEachSecond(t *testing.T) {
	// A letter is a second, and its sample: empty, working, resting, untold, in doubt, or none.
	for trace, want := range map[string][2]time.Duration{
		"eewww":              {3, 2},
		"wwrrrr":             {3, 3},
		"uuww":               {4, 0},
		"uuuuuuuuuuuuuu":     {0, 0},
		"wrr???rr":           {2, 2},
		"wrr............rrr": {2, 2},
		"ww..":               {4, 0},
		"ww............":     {2, 0},
	} {
		m := newMeter([]selector.Share{{Fraction: 0.25}}, 0)
		for i, letter := range trace {
			sample := watch.Sample{At: time.Duration(i+1) * time.Second, GPUs: []watch.Usage{{Holders: []watch.Holder{{Bytes: units.GiB}}}}}
			switch letter {
			case '.':
				continue
			case 'e':
				sample.GPUs[0].Holders = nil
			case 'w':
				sample.GPUs[0].Activity = watch.Working
			case 'r':
				sample.GPUs[0].Activity = watch.Resting
			case '?':
				sample.GPUs[0].Activity, sample.Doubt = watch.Resting, &watch.Doubt{}
			}
			m.observe(sample)
		}
		const quarter = time.Second / 4
		if used, idle := m.at(time.Duration(len(trace)) * time.Second); used != want[0]*quarter || idle != want[1]*quarter {
			t.Errorf("%s: %v used and %v idle", trace, used, idle)
		}
	}
}

func TestALongJobIsRecordedInParts(t *testing.T) {
	spec := Spec{ID: "0123456789ab", Options: cli.Options{LedgerDir: t.TempDir()}}
	t.Setenv("VRAMRUN_JOB", "")
	p, write := progress{result: Result{Spec: spec, Began: time.Now().Add(-90 * time.Minute)}}, usageWriter(spec)
	for _, minutes := range []time.Duration{59, 61, 62, 90} {
		if p.result.Ran = minutes * time.Minute; minutes == 90 {
			p.result.Outcome = report.Finished
		}
		if err := write(p); err != nil {
			t.Fatal(err)
		}
	}
	var parts []usage.Record
	_, err := usage.At(spec.LedgerDir).Read(time.Now(), func(_ int, part usage.Record, _ usage.State) { parts = append(parts, part) })
	if err != nil || len(parts) != 2 || parts[0].Continued || !parts[1].Continued || (parts[0].Ran+parts[1].Ran).Round(time.Second) != 90*time.Minute {
		t.Errorf("got %+v, %v", parts, err)
	}
}
