package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-multierror"

	"vramrun/internal/fileutil"
	"vramrun/internal/proc"
	"vramrun/internal/voice"
)

const (
	// SiteVariable names a site file other than SitePath.
	SiteVariable = "VRAMRUN_CONFIG"
	// SitePath is where the site file usually is.
	SitePath = "/etc/vramrun.conf"

	// SelftestVariable is set for the selftest's runs, which obey the rules, but take only the defaults that choose a GPU.
	SelftestVariable = "VRAMRUN_SELFTEST"

	largestSiteFile  = 1 << 20
	mostSiteMistakes = 10
	// fileSetting carries the file's path in the site's layer. No file can set it.
	fileSetting = "site file"
)

// Site is what the site file says.
type Site struct {
	// Defaults are its options, in its order.
	Defaults []Flag
	// Err has its mistakes, each with its line. They stop a new run or batch, and nothing else.
	Err error

	file  string
	rules []Flag
}

// readSite keeps the lines that are right, even if others are not.
func readSite(lookup func(string) (string, bool)) Site {
	named, _ := lookup(SiteVariable)
	path := cmp.Or(named, SitePath)
	content, err := fileutil.ReadAtMost(path, "a site file", largestSiteFile)
	if named == "" && errors.Is(err, fs.ErrNotExist) || path == os.DevNull {
		return Site{}
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if err == nil {
		return parseSite(path, content)
	}
	if named != "" {
		return Site{file: path, Err: fmt.Errorf("cannot read %s, which %s names: %w", path, SiteVariable, err)}
	}
	return Site{file: path, Err: fmt.Errorf("cannot read %s: %w", path, err)}
}

// parseSite takes max_time and --max-time for max-time, and a file that was saved on Windows.
func parseSite(path string, content []byte) Site {
	site := Site{file: path}
	lines, err := textLines(content)
	if err != nil {
		site.Err = fmt.Errorf("cannot read %s: %w", path, err)
		return site
	}
	var mistakes *multierror.Error
	lineOf := map[string]int{}
	for i, line := range lines {
		setting, err := parseSetting(line)
		if first := lineOf[setting.Name]; first > 0 {
			err = fmt.Errorf("%s is set on line %d too; keep one of them", setting.Name, first)
		} else if setting.Name != "" {
			lineOf[setting.Name], err = i+1, site.add(setting)
		}
		if err != nil && (mistakes == nil || mistakes.Len() < mostSiteMistakes) {
			mistakes = multierror.Append(mistakes, fmt.Errorf("%s, line %d: %w", path, i+1, err))
		}
	}
	site.Err = mistakes.ErrorOrNil()
	return site
}

// add takes a setting, unless it is wrong or contradicts the earlier ones.
func (s *Site) add(setting Flag) (err error) {
	with := *s
	switch o, isOption := optionNamed(setting.Name); {
	case isRule(setting):
		with.rules, err = append(s.rules, setting), new(Rules).set(setting)
	case !isOption:
		return unknownSetting(setting.Name)
	case o.reach == flagOnly || o.Name == "dry-run":
		return fmt.Errorf("%s cannot be a default for every job; give --%[1]s on the command line", o.Name)
	default:
		with.Defaults, err = append(s.Defaults, setting), o.read(&Options{}, setting.Value)
	}
	if err = cmp.Or(checkUnit(setting), err); err != nil {
		return fmt.Errorf("%s: %w", setting.Name, err)
	}
	p := &parser{options: defaults()}
	p.resolve([]Layer{with.layer()})
	p.options.Rules.File = "" // the message begins with it
	if p.reconcile(); p.mistakes != nil {
		return errors.New(p.mistakes.Errors[0].Error()) // its hint is for the command line
	}
	*s = with
	return nil
}

func unknownSetting(name string) error {
	err, names := fmt.Errorf("there is no option or rule %q", name), slices.Clone(ruleNames)
	if name == "vramrun-dir" || name == "dir" {
		return voice.WithHint(err, "VRAMRUN_DIR is only a variable; set it for everybody in /etc/environment")
	}
	for _, o := range AllOptions() {
		if name == o.Short || name == "vramrun-"+o.Name {
			return voice.WithHint(err, "did you mean %s?", o.Name)
		}
		names = append(names, o.Name)
	}
	if at := slices.IndexFunc(names, func(known string) bool { return resembles(name, known) }); at >= 0 {
		return voice.WithHint(err, "did you mean %s?", names[at])
	}
	return err
}

// layer has the file's path, its rules and its defaults. It is empty if there is no file.
func (s Site) layer() Layer {
	if s.file == "" {
		return Layer{Origin: FromSite}
	}
	return Layer{FromSite, slices.Concat([]Flag{{fileSetting, s.file}}, s.rules, s.Defaults)}
}

// only keeps the defaults of some options.
func (s Site) only(keep func(Option) bool) Site {
	s.Defaults = slices.DeleteFunc(slices.Clone(s.Defaults), func(setting Flag) bool {
		o, _ := optionNamed(setting.Name)
		return !keep(o)
	})
	return s
}

func isNested(lookup func(string) (string, bool)) bool {
	outer, _ := lookup(proc.JobVariable)
	return outer != ""
}

// forMode keeps the defaults that apply to this mode.
func (s Site) forMode(mode Mode, lookup func(string) (string, bool)) Site {
	nested := isNested(lookup)
	selftest, _ := lookup(SelftestVariable)
	return s.only(func(o Option) bool {
		switch {
		case mode > RunBatch:
			return mode == ShowBatch && o.Name == "logs" // it says where the batch is
		case selftest != "":
			return !nested && (o.Name == "devices" || o.Name == "model")
		case nested:
			// The outer job has had these, or has overridden them and booked what they would not fit.
			return o.reach != private && !slices.Contains([]string{"devices", "model", "exclusive"}, o.Name)
		}
		return true
	})
}

// SiteDefaults lists the site's defaults that are in force, for these options or else for all, as the file would have them.
func (o Options) SiteDefaults(names ...string) (settings []string) {
	for _, setting := range o.appliedSite.Defaults {
		if o.origins[setting.Name] == FromSite && (names == nil || slices.Contains(names, setting.Name)) {
			settings = append(settings, setting.Name+" = "+setting.Value)
		}
	}
	return settings
}

// SiteForLines is the layer that a batch gives its lines, so that they have the defaults that it checked them with.
// The output files and --quiet are the batch's own.
func (o Options) SiteForLines() Layer {
	return o.appliedSite.only(func(o Option) bool {
		return !slices.Contains([]string{"report", "trace", "plot", "quiet", "notify"}, o.Name) && !Flag{Name: o.Name}.TunesBatch()
	}).layer()
}

// forLine gives a batch's line the defaults that its batch began with, and the rules as they are now: a batch
// can run for weeks. If the file has been broken since, the batch's rules hold, and no line fails for that.
func (s Site) forLine(began Layer) Site {
	var then Site
	for _, setting := range began.Flags {
		switch {
		case setting.Name == fileSetting:
			then.file = setting.Value
		case isRule(setting):
			then.rules = append(then.rules, setting)
		default:
			then.Defaults = append(then.Defaults, setting)
		}
	}
	if s.Err == nil {
		then.file, then.rules = cmp.Or(s.file, then.file), s.rules
	}
	return then
}
