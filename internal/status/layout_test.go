package status

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"vramrun/internal/gpu"
	"vramrun/internal/ledger"
	"vramrun/internal/units"
	"vramrun/internal/voice"
	selector "vramrun/select"
)

// lab is a machine with a job on each GPU. Every job has a log, a time limit and the name that it is given.
func lab(gpus, waiters int, name func() string) document {
	doc := document{Time: time.Now(), Rules: rules{GPUsPerUser: new(2.5), MaxTimeSeconds: new(86400.0), Reserved: new("7")}}
	count := 0
	who := func() job {
		count++
		return job{ID: fmt.Sprintf("a%03x00000000", count), identity: identity{Name: name(), User: "alexandria", Log: new("/data/runs/" + name() + "/train.log")}}
	}
	for i := range gpus {
		g := gpu.Device{Index: i, UUID: fmt.Sprint("GPU-", i), Name: "NVIDIA H100 80GB HBM3"}
		view := selector.GPUView{Device: g, Memory: gpu.Memory{Usable: 80 * units.GiB, Free: 60 * units.GiB}, Mode: gpu.Shared, Room: 40 * units.GiB}
		d := describeDevice(view, gpu.Sensors{UtilizationPercent: new(100), Celsius: new(61), FanPercent: new(45), Watts: new(412), LimitWatts: new(700), PowerState: new(0)})
		d.Reserved = i == 7
		doc.Devices = append(doc.Devices, d)
		doc.Running = append(doc.Running, running{
			job: who(), RanSeconds: 40000, EndsBy: new(doc.Time.Add(time.Hour)), IdleSeconds: new(754.0),
			Devices: []booking{{UUID: g.UUID, Index: &i, BookedBytes: 40 * units.GiB, HeldBytes: new(17*units.GiB + 300*units.MiB)}},
		})
	}
	for range waiters {
		doc.Waiting = append(doc.Waiting, waiting{
			job: who(), GPUs: 2, MemBytes: new(70 * units.GiB), State: "queued", HeldBy: new("max-gpus-per-user"), WaitedSeconds: 4000,
			view: selector.WaiterView{Need: "70 GiB on each of 2 GPUs"},
		})
	}
	doc.Batches = []batch{{ID: "bbbb00000000", identity: identity{Name: "sweep.txt", User: "bob"}, ToCome: 188}}
	shortenIDs(doc.identities())
	return doc
}

func longName() string { return "python finetune_llama_with_lora.py" }

func TestEightGPUsAndAShortQueueFitOneScreen(t *testing.T) {
	for waiters := range 6 {
		for _, watched := range []bool{false, true} {
			p := lab(8, waiters, longName).layOut(screen{columns: 80, rows: 24, terminal: watched}, watched)
			if len(p.lines) > 24 {
				t.Errorf("%d waiters take %d lines:\n%s", waiters, len(p.lines), p)
			}
			for text, want := range map[string]int{
				"61°C  45% 412/700 W": 8, "idle 12m": 8, "train.log": 8, "11h6m/12h6m": 8, "rule max-gpus-per-user": waiters, "+188 more": 1, "2.5 GPUs a user": 1, " reserved [": 1,
			} {
				if got := strings.Count(p.String(), text); got != want {
					t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, p)
				}
			}
		}
	}
}

func TestWatchingDropsDetailBeforeHolders(t *testing.T) {
	doc := lab(8, 40, longName)
	for _, columns := range []int{30, 80} {
		for _, rows := range []int{8, 9, 11, 17, 19, 21, 24, 40} {
			p := doc.layOut(screen{columns, rows, true}, true)
			for _, r := range doc.Running {
				if !strings.Contains(p.String(), r.ShortID+" ") {
					t.Fatalf("%d×%d lacks job %s:\n%s", columns, rows, r.ShortID, p)
				}
			}
			if rows > 8 && !strings.Contains(p.String(), "Queue") && !strings.Contains(p.String(), "40 waiting") {
				t.Fatalf("%d×%d lacks the queue:\n%s", columns, rows, p)
			}
		}
	}
}

func TestAPageThatScrollsKeepsEveryWaiterAndWholeLogs(t *testing.T) {
	doc := lab(8, 40, longName)
	text := doc.layOut(screen{columns: 80, rows: 24}, false).String()
	if !strings.Contains(text, "40th") || strings.Count(text, *doc.Running[0].Log) != 8 {
		t.Errorf("the page is\n%s", text)
	}
}

// awkward is text that a job's name might be.
func awkward(random *rand.Rand) func() string {
	pieces := []string{"a", "train.py ", "学", "\x1b[31m", "\n", "\xff", `"`, `\`, "e\u0301", "\u202e", "🙂", strings.Repeat("x", 90)}
	return func() (text string) {
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
}

func TestNoPageOverflowsItsScreen(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := awkward(random)
		doc := lab(random.IntN(10), random.IntN(8), name)
		for i := range doc.Running {
			switch r, d := &doc.Running[i], &doc.Devices[i]; random.IntN(6) {
			case 0:
				r.Line, r.Devices[0].BookedBytes, r.RanSeconds = new(name()), units.MaxBytes, 9e9
			case 1:
				d.label, d.MIGSlot, d.Name, d.Watts, d.LimitWatts = "GPU 10 MIG 6", new(6), new(name()), new(1000), new(1200)
			case 2:
				*d = device{label: d.label, Error: new(name())}
				r.Devices[0].Index = nil
			case 3:
				d.Processes = []process{{PID: 4000000, Name: new(name()), User: new(name()), Kind: "compute"}, {Kind: sandboxKind}}
			}
		}
		s := screen{columns: 20 + random.IntN(110), rows: 1 + random.IntN(50), terminal: true}
		p := doc.layOut(s, true)
		if len(p.lines) > s.rows {
			t.Fatalf("seed %d: %d lines on %v", seed, len(p.lines), s)
		}
		for _, line := range p.lines {
			if voice.Width(line) > s.columns || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
				t.Fatalf("seed %d: %q on %v", seed, line, s)
			}
		}
	}
}

func TestShortIDsGrowOnlyWhereTheyClash(t *testing.T) {
	doc := document{
		Running: []running{{job: job{ID: "abcdef000000"}}, {job: job{ID: "abc000000000"}}},
		Waiting: []waiting{{job: job{ID: "abcde0000000"}}},
		Batches: []batch{{ID: "abcd00000000"}},
	}
	shortenIDs(doc.identities())
	got := fmt.Sprintln(doc.Running[0].ShortID, doc.Running[1].ShortID, doc.Waiting[0].ShortID, doc.Batches[0].ShortID)
	if want := "abcdef abc0 abcde0 abcd0\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALongFileNameKeepsItsLineNumber(t *testing.T) {
	doc := lab(8, 5, longName)
	doc.Running[0].Line = describeJob(ledger.Entry{Record: ledger.Record{InBatch: ledger.BatchLine{Label: strings.Repeat("sweep", 20) + ".txt:187"}}}).Line
	for _, s := range []screen{{80, 60, true}, {80, 24, true}, {50, 10, true}} {
		if p := doc.layOut(s, true); !strings.Contains(p.String(), ".txt:187") {
			t.Errorf("on %v:\n%s", s, p)
		}
	}
}
