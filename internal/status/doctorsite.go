package status

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"vramrun/internal/cli"
	"vramrun/internal/gpu"
	runner "vramrun/internal/job"
	"vramrun/internal/ledger"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// examineSite shows the site file, if there is one. It needs no driver.
func examineSite(options cli.Options) (checks []check) {
	site, rules := options.Site, options.Rules
	if site.Err != nil {
		for _, mistake := range voice.Causes(site.Err) {
			checks = append(checks, problem("site file", mistake, "mend it: no job starts until then"))
		}
	} else if rules.File != "" {
		checks = append(checks, examineSiteMode(rules.File))
	}
	for _, setting := range site.Defaults {
		checks = append(checks, passed("default", setting.Name+" = "+setting.Value))
	}
	if rules.GPUsPerUser > 0 {
		checks = append(checks, passed("rule", fmt.Sprintf("%s = %g", selector.CapRule, rules.GPUsPerUser)))
	}
	if rules.MaxTime > 0 {
		checks = append(checks, passed("rule", cli.MaxTimeRule+" = "+cli.ExactDuration(rules.MaxTime)))
	}
	if rules.Reserved != nil {
		checks = append(checks, passed("rule", selector.ReservedRule+" = "+rules.Reserved.String()))
	}
	return checks
}

// examineSiteMode is for the admin, who can read a file that others can't.
func examineSiteMode(path string) check {
	if info, err := os.Stat(path); err == nil && info.Mode()&0o004 == 0 {
		return warning("site file", "other users can't read "+path+", so it would stop their jobs", "as its owner: chmod a+r "+path)
	}
	return passed("site file", path)
}

func plainRequest(inherited cli.Options) selector.Request {
	return runner.Spec{Options: inherited, ID: ledger.NewID(), Env: os.Environ()}.Request()
}

// examinePlainRun asks what a run with no options would get, which the site file decides.
func examinePlainRun(ctx context.Context, driver *gpu.Driver, l *ledger.Ledger, inherited cli.Options) []check {
	if inherited.Rules.File == "" {
		return nil
	}
	machine := selector.Machine{Driver: driver, Ledger: l, Voice: voice.New(os.Stderr, voice.Quiet)}
	_, err := selector.Preview(ctx, machine, plainRequest(inherited))
	if err == nil || errors.Is(err, selector.ErrWaitOver) {
		return nil
	}
	return []check{warning("site file", "a run with no options fails: "+voice.Messages(err),
		"in "+inherited.Rules.File+", give mem, gpus and model defaults that fit the GPUs and the rules")}
}

// examineReserved warns of a reserved GPU that isn't there. Jobs take no notice of it.
func examineReserved(driver *gpu.Driver, rules cli.Rules) (checks []check) {
	if _, err := selector.Pool(selector.Request{Devices: rules.Reserved}, driver); err != nil {
		for _, cause := range voice.Causes(err) {
			checks = append(checks, warning("rule", selector.ReservedRule+": "+strings.TrimPrefix(cause.Error(), "--devices: "),
				"in "+rules.File+", list the indices or UUIDs that nvidia-smi -L shows"))
		}
	}
	return checks
}
