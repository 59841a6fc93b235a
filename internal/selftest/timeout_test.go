package selftest

import (
	"context"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"vramrun/internal/cli"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

func TestEachCheckHasItsOwnTime(t *testing.T) {
	const s, hung = time.Second, 24 * time.Hour
	names := []string{"driver", "booking", "placement", "polling", "leak"}
	for name, tc := range map[string]struct {
		wait  time.Duration
		takes []time.Duration
		// want is the results, and ends the time that they took.
		want string
		ends time.Duration
	}{
		"slow start":        {selector.Forever, []time.Duration{4 * s, 4 * s, 8 * s, 8 * s, 8 * s}, "ok ok ok ok ok", 32 * s},
		"very slow start":   {selector.Forever, []time.Duration{20 * s, 20 * s, 40 * s, 40 * s, 40 * s}, "ok ok ok ok ok", 160 * s},
		"hung start":        {selector.Forever, []time.Duration{hung, 0, 0, 0, 0}, "failed skipped skipped skipped skipped", 23 * s},
		"hung later":        {selector.Forever, []time.Duration{0, 0, s, hung, hung}, "ok ok ok failed failed", 24 * s},
		"queues, then hung": {time.Hour, []time.Duration{0, 600 * s, hung, 0, 0}, "ok ok failed failed failed", 623 * s},
	} {
		t.Run(name, func(t *testing.T) {
			v := voice.New(os.Stderr, voice.Quiet) // its goroutine never ends, so it stays out of the bubble
			synctest.Test(t, func(t *testing.T) {
				self := &test{options: cli.Options{Wait: tc.wait}, voice: v, results: newResults(true)}
				var checks []check
				for i, name := range names {
					checks = append(checks, check{name, []string{"", "driver"}[min(i, 1)], func(ctx context.Context) (string, error) {
						select {
						case <-ctx.Done():
							return "", context.Cause(ctx)
						case <-time.After(tc.takes[i]):
							self.driverStart = tc.takes[0]
							return "", nil
						}
					}})
				}
				self.runChecks(t.Context(), checks)
				var got []string
				for _, c := range self.results.Checks {
					if got = append(got, c.Result); c.Result == failed && (!strings.Contains(c.Message, "check's 23s ran out") || c.Remedy == nil) {
						t.Errorf("%s failed with %q", c.Name, c.Message)
					}
				}
				if took := time.Since(self.results.began); strings.Join(got, " ") != tc.want || took != tc.ends {
					t.Errorf("got %q after %v, want %q after %v", got, took, tc.want, tc.ends)
				}
			})
		})
	}
}
