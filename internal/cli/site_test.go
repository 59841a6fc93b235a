package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"vramrun/internal/voice"
	"vramrun/launch"
)

const cleanSite = "mem = 4G\nnotify = mail -s \"job #1\" me\nmax-time = 2d\nreserved = 6,7\nmax-gpus-per-user = 1.5\n"

func TestTheSiteFileReadsAsPeopleSaveIt(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(cleanSite, "\n", "\r\n"))
	sample, err := os.ReadFile("../../testdata/formats/site-1.conf")
	if err != nil {
		t.Fatal(err)
	}
	want := []Flag{{fileSetting, "f"}, {"max-time", "2d"}, {"reserved", "6,7"}, {"max-gpus-per-user", "1.5"}, {"mem", "4G"}, {"notify", `mail -s "job #1" me`}}
	for name, text := range map[string]string{
		"clean": cleanSite, "sample": string(sample), "UTF-16": utf16, "BOM": "\uFEFF" + cleanSite, "no last newline": strings.TrimSpace(cleanSite),
		"CR": strings.ReplaceAll(cleanSite, "\n", "\r"), "comments": "# caf\xe9 = “x”\n" + strings.ReplaceAll(cleanSite, "\n", " \t# it's = so\n"),
		"pasted": strings.ReplaceAll(cleanSite, " ", "\u00a0"),
		"typed":  "\t--MEM='4G'# a\nnotify=\"mail -s \\\"job #1\\\" me\"\n\nmax_time\u00a0=  2d\n  reserved = \"6,7\"\nMax GPUs per user = 1.5",
	} {
		if site := parseSite("f", []byte(text)); site.Err != nil || !slices.Equal(site.layer().Flags, want) {
			t.Errorf("%s: got %q, %v", name, site.layer().Flags, site.Err)
		}
	}
}

func TestAMistakeInTheSiteFileIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"grace 5s": "has no =", "[gpus]": "has no =", "= 1": "no option is named", "--MEM = 2G": "mem is set on line 1 too", "wait =": "wait: the value is empty",
		"name = “a”": "typographic quote", `name = "a`: "never closed", `notify = echo "a # b`: "never closed", `notify = "a b" c`: "follows the closing quote",
		"policy = tight": "not one of", "detach = on": "cannot be a default", "dry-run = on": "cannot be a default", "site file = x": "no option or rule",
		"max-gpus = 2": "did you mean max-gpus-per-user?", "VRAMRUN_WAIT = 1": "did you mean wait?", "limit = 1G": "limit 1 GiB is below mem 4 GiB",
		"max-gpus-per-user = 0": "not a count", "max-gpus-per-user = NaN": "not a count", "max-gpus-per-user = 1,5": "not a count", "reserved = 6 7": "not a GPU",
		"time = 3h": "time 3h is more than max-time = 2h allows", "time = 0": "asks for no limit",
		"time = 24": "24 has no unit", "idle-after = 30": "30 has no unit", "wait = 12": "12 has no unit", "VRAMRUN_DIR = /x": "/etc/environment",
		"time = 2h10s": "time 2h0m10s is more than max-time = 2h allows",
	} {
		site := parseSite("f", []byte("mem = 4G\r\nmax-time = 2h\r\n"+text+"\r\ngpus = 2"))
		if got := voice.Messages(site.Err) + " " + voice.HintOf(site.Err); !strings.HasPrefix(got, "f, line 3: ") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
		if want := []Flag{{"mem", "4G"}, {"gpus", "2"}}; !slices.Equal(site.Defaults, want) {
			t.Errorf("%s: the other lines came to %q", text, site.Defaults)
		}
	}
	if site := parseSite("f", []byte("max-time = 24")); !strings.Contains(voice.Messages(site.Err), "no unit") {
		t.Errorf("24 could be hours, but got %v", site.Err)
	}
}

func writeSite(t *testing.T, text string) launch.Env {
	path := filepath.Join(t.TempDir(), "site")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return launch.Env{SiteVariable + "=" + path}
}

func TestWhichOfTheSitesDefaultsApply(t *testing.T) {
	env := writeSite(t, "mem = 4G\nname = lab\ngrace = 9s\nreport = r\nmodel = A100\nmax-time = 1h")
	for _, c := range []struct{ variables, args, want string }{
		{"", "true", "4 GiB|lab|9s|r|A100|1h0m0s"},
		{"VRAMRUN_MEM=5G VRAMRUN_GRACE=1s", "--grace 2s -t 5m true", "5 GiB|lab|2s|r|A100|5m0s"},
		{"", "-l 20G -d 1 true", "20 GiB|lab|9s|r||1h0m0s"},
		{"VRAMRUN_JOB=abc", "true", "0 MiB|lab|9s|||1h0m0s"},
		{SelftestVariable + "=1", "true", "0 MiB|true|30s||A100|1h0m0s"},
		{"", "--status", "0 MiB||30s|||0s"},
	} {
		o, err := Parse(strings.Fields(c.args), env.Assign(strings.Fields(c.variables)).Lookup)
		got := fmt.Sprintf("%s|%s|%s|%s|%s|%s", o.Mem, o.Name, o.Grace, o.Report, o.Model, o.Time)
		if err != nil || got != c.want || o.Given("name") || o.Rules.MaxTime == 0 {
			t.Errorf("%s vramrun %s: got %s, %v; want %s", c.variables, c.args, got, err, c.want)
		}
	}
}

// Slurm tasks store these numbers.
func TestOriginsKeepTheirNumbers(t *testing.T) {
	if got := []Origin{FromDefault, FromVariable, FromBatchFlag, FromLineVariable, FromFlag, FromSite}; !slices.Equal(got, []Origin{0, 1, 2, 3, 4, 5}) {
		t.Errorf("got %v", got)
	}
}

func TestALineHasItsBatchsDefaultsAndTodaysRules(t *testing.T) {
	batch, err := Parse([]string{"--batch", "jobs"}, writeSite(t, "mem = 4G\ntime = 2h\nreport = r\nmax-gpus-per-user = 2").Lookup)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{"mem = 9G\nmax-time = 1h\nmax-gpus-per-user = 1": "4 GiB 1h0m0s 1 ", "max-gpus": "4 GiB 2h0m0s 2 ", "": "4 GiB 2h0m0s 0 "} {
		o, err := ParseLine([]string{"true"}, writeSite(t, text).Lookup, batch.SiteForLines())
		if got := fmt.Sprint(o.Mem, " ", o.Time, " ", o.Rules.GPUsPerUser, " ", o.Report); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

// Whatever is taken from a file resolves without a mistake, and reads the same when it is written out again.
func FuzzSiteFile(f *testing.F) {
	for _, seed := range []string{cleanSite, "name='a # b' # c\r\ntime=1h\nmax-time=1m", "\xff\xfem\x00=\x00", "notify=a\\ #b 'c\nmps=0\nmps-threads=5\nfail-on=all\nignore=leak"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		layer := parseSite("f", content).layer()
		if _, err := Resolve(noVariables, layer); err != nil {
			t.Fatal(err)
		}
		var text strings.Builder
		for _, setting := range layer.Flags[1:] {
			fmt.Fprintf(&text, "%s = \"%s\"\n", setting.Name, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(setting.Value))
		}
		if again := parseSite("f", []byte(text.String())); !slices.Equal(again.layer().Flags, layer.Flags) {
			t.Fatalf("%q became %q: %v", layer.Flags, again.layer().Flags, again.Err)
		}
	})
}

func TestABrokenSiteFileStopsOnlyNewWork(t *testing.T) {
	env := writeSite(t, "oops")
	for args, stopped := range map[string]bool{
		"true": true, "--batch jobs": true, "--dry-run": true, "--status=0 true": true,
		"--cancel abc": false, "--history": false, "--usage": false, "--batch jobs --status": false, "--completion bash": false,
	} {
		if _, err := Parse(strings.Fields(args), env.Lookup); (err != nil) != stopped {
			t.Errorf("%s: %v", args, err)
		}
	}
	if _, err := Parse([]string{"true"}, env.With("VRAMRUN_JOB", "abc").Lookup); err != nil {
		t.Errorf("inside a job: %v", err)
	}
}
