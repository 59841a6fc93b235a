package usage

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func ownDir(s Shared) string { return filepath.Join(s.parent, fmt.Sprint(s.prefix, os.Geteuid())) }

func running(id string) Record {
	return Record{Job: id, Stage: Started, Began: time.UnixMilli(1_700_000_000_000), Waited: time.Second, Ran: time.Minute, GPUs: 0.25, Used: 9 * time.Second}
}

type seen struct {
	Record
	state State
}

func readAll(t *testing.T, s Shared) (all []seen, unread []Unread) {
	t.Helper()
	unread, err := s.Read(running("").Began.Add(time.Hour), func(_ int, record Record, state State) { all = append(all, seen{record, state}) })
	must(t, err)
	return all, unread
}

func expectOnly(t *testing.T, s Shared, want ...seen) {
	t.Helper()
	if got, unread := readAll(t, s); !slices.Equal(got, want) || len(unread) > 0 {
		t.Fatalf("got %v and %v, want %v", got, unread, want)
	}
}

// kill does what the kernel does for a killed process.
func kill[R interface{ encode() []byte }](w *Writer[R]) {
	_ = unix.Close(w.fd)
	w.draft = ""
}

func TestARecordsLife(t *testing.T) {
	s := At(t.TempDir())
	w, record := s.Writer(), running("a")
	must(t, w.Draft(record))
	soFar := record
	soFar.Ran = time.Hour - record.Waited
	expectOnly(t, s, seen{soFar, Live})

	for _, lose := range []func() error{
		func() error { return os.RemoveAll(ownDir(s)) },
		func() error { return os.Truncate(filepath.Join(ownDir(s), w.draft), 0) },
	} {
		must(t, lose())
		must(t, w.Draft(record))
		expectOnly(t, s, seen{soFar, Live})
	}

	must(t, w.Draft(running(strings.Repeat("longer", 20))))
	must(t, w.Draft(record))
	kill(w)
	expectOnly(t, s, seen{record, Killed})

	must(t, w.Draft(running("withdrawn")))
	w.Erase()
	must(t, w.Draft(running("b")))
	must(t, w.Append(running("b")))
	expectOnly(t, s, seen{record, Killed}, seen{running("b"), Final})
}

func TestRacingJobsLoseNothingAsFilesArePutAside(t *testing.T) {
	const jobs, each = 8, 200
	s := At(t.TempDir())
	var writers sync.WaitGroup
	for job := range jobs {
		writers.Go(func() {
			w := s.Writer()
			w.log.size = 256 << 10
			for i := range each {
				record := running(fmt.Sprint(job, "-", i))
				if err := errors.Join(w.Draft(record), w.Append(record)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	done := make(chan struct{})
	go func() { writers.Wait(); close(done) }()
	for before, last := 0, false; !last; {
		select {
		case <-done:
			last = true
		default:
		}
		all, _ := readAll(t, s)
		ids := map[string]bool{}
		for _, record := range all {
			// One that ended while it was read counts as live from its end until now.
			if ids[record.Job] && !record.Continued || record.state == Killed {
				t.Fatalf("%v is there twice, or passes for killed", record)
			}
			ids[record.Job] = true
		}
		if len(ids) < before || last && len(ids) != jobs*each {
			t.Fatalf("%d records, after %d", len(ids), before)
		}
		before = len(ids)
	}
	if files, _ := os.ReadDir(ownDir(s)); len(files) < 5 {
		t.Errorf("only %d files were begun", len(files))
	}
}

func TestTheOldestGoButALiveJobComesBack(t *testing.T) {
	const size, count = 16 << 10, 600
	s := At(t.TempDir())
	long, w := s.Writer(), s.Writer()
	w.log.size = size
	must(t, long.Draft(running("long")))
	for i := range count {
		must(t, w.Append(running(fmt.Sprint(i))))
	}
	must(t, long.Append(running("long")))
	files, _ := os.ReadDir(ownDir(s))
	total := int64(0)
	for _, file := range files {
		info, err := file.Info()
		must(t, err)
		total += info.Size()
	}
	all, _ := readAll(t, s)
	has := func(id string) bool { return slices.Contains(all, seen{running(id), Final}) }
	if total > size+256 || total < size/2 || has("0") || !has(fmt.Sprint(count-1)) || !has("long") {
		t.Errorf("%d bytes are kept: %v", total, all)
	}
}

func TestThereIsRoomForEnoughRecords(t *testing.T) {
	longest := Record{Job: "0123456789ab", Began: time.Now(), Waited: 24 * time.Hour, Ran: time.Hour, GPUs: 8, Used: 4 * time.Hour, Idle: 4 * time.Hour}
	line := len(encodeLine(0, longest.encode())) + 1
	if room := (sharedSize - 2*sharedSize/filesPerLog) / line; room < 100_000 {
		t.Errorf("there is room for %d", room)
	}
}

func TestHostileFilesAreNamedAndPassedOver(t *testing.T) {
	s := At(t.TempDir())
	must(t, s.Writer().Append(running("before")))
	in := func(name string) string { return filepath.Join(ownDir(s), name) }
	good, err := os.ReadFile(in("current.log"))
	must(t, err)
	must(t, os.WriteFile(in("current.log"), slices.Concat(good, good[:30]), 0o644))
	must(t, s.Writer().Append(running("after")))
	must(t, unix.Mkfifo(in("fifo.log"), 0o644))
	must(t, os.Symlink("/dev/zero", in("link.log")))
	must(t, os.Mkdir(in("dir.log"), 0o755))
	must(t, os.WriteFile(in("huge.log"), nil, 0o644))
	must(t, os.Truncate(in("huge.log"), 1<<40))
	must(t, os.WriteFile(in("zeros.log"), make([]byte, 100_000), 0o644))
	must(t, os.WriteFile(in("edited.log"), bytes.Replace(good, []byte("60000"), []byte("10000"), 1), 0o644))
	must(t, os.WriteFile(in("negative.log"), encodeLine(0, []byte("1 a 0 1 1 1 -5000 1000000 0 0")), 0o644))
	must(t, os.Symlink(ownDir(s), filepath.Join(s.parent, s.prefix+"link")))
	must(t, unix.Mkfifo(filepath.Join(s.parent, s.prefix+"fifo"), 0o644))

	all, unread := readAll(t, s)
	var names []string
	for _, file := range unread {
		names = append(names, filepath.Base(file.Path))
	}
	slices.Sort(names)
	const want = ".usage-fifo .usage-link current.log dir.log edited.log fifo.log huge.log link.log negative.log zeros.log"
	if strings.Join(names, " ") != want || !slices.Equal(all, []seen{{running("after"), Final}, {running("before"), Final}}) {
		t.Errorf("got %v and %v", all, unread)
	}
}

func TestAnotherUsersFileIsNotCountedAgain(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("giving files away needs root")
	}
	s := At(t.TempDir())
	must(t, s.Writer().Append(running("a")))
	theirs := filepath.Join(s.parent, s.prefix+"61001")
	must(t, os.Mkdir(theirs, 0o755))
	must(t, os.Chown(theirs, 61001, 61001))
	must(t, os.Link(filepath.Join(ownDir(s), "current.log"), filepath.Join(theirs, "current.log")))
	if all, unread := readAll(t, s); len(all) != 1 || len(unread) != 1 {
		t.Errorf("got %v and %v", all, unread)
	}
}

func TestSystemdTmpfilesLeavesTheRecords(t *testing.T) {
	program, err := exec.LookPath("systemd-tmpfiles")
	if err != nil {
		t.Skip(err)
	}
	s, config := At(t.TempDir()), filepath.Join(t.TempDir(), "ageing.conf")
	must(t, s.Writer().Append(running("a")))
	plain := filepath.Join(ownDir(s), "plain")
	must(t, os.WriteFile(plain, nil, 0o644))
	must(t, os.WriteFile(config, fmt.Appendf(nil, "d %s - - - 0\n", s.parent), 0o644))
	output, err := exec.Command(program, "--clean", config).CombinedOutput()
	if _, kept := os.Stat(plain); err != nil || kept == nil {
		t.Fatalf("it did not clean: %v\n%s", err, output)
	}
	expectOnly(t, s, seen{running("a"), Final})
}

func TestAJobOnAnotherMachineIsKilledOnlyAfterASilence(t *testing.T) {
	state, heard := t.TempDir(), time.Now()
	w := JobsIn(state, "../there").Writer()
	must(t, w.Draft(Job{ID: "a", Host: "../there", EndedAt: heard}))
	kill(w)
	for after, want := range map[time.Duration]int{time.Minute: 0, time.Hour: 1} {
		jobs, unread, err := JobsIn(state, "here").Ended(heard.Add(after))
		if err != nil || len(unread) > 0 || len(jobs) != want || want > 0 && jobs[0].Outcome != OutcomeKilled {
			t.Errorf("after %v: %v, %v, %v", after, jobs, unread, err)
		}
	}
}

func TestStoredRecordsOpen(t *testing.T) {
	const samples = "../../testdata/formats/"
	s := At(t.TempDir())
	must(t, os.CopyFS(ownDir(s), os.DirFS(samples+"usage-1")))
	all, unread := readAll(t, s)
	first := Record{
		Job: "95bc42887c17", Stage: Started, Began: time.UnixMilli(1798269380651), Waited: 3 * time.Millisecond,
		Ran: 7024 * time.Millisecond, GPUs: 1, Used: 2606 * time.Millisecond, Idle: 4081 * time.Millisecond,
	}
	if len(all) != 6 || len(unread) > 0 || all[1] != (seen{first, Final}) || all[2].state != Killed {
		t.Errorf("got %v and %v", all, unread)
	}
	if later, ok := decodeRecord([]byte("2 95bc42887c17 0 1 1798269380651 3 7024 1000000 2606 4081 more words")); !ok || later != first {
		t.Errorf("a later version reads as %v", later)
	}

	jobs, unread, err := Jobs{samples + "jobs-1", "lab"}.Ended(time.Now())
	must(t, err)
	var got []string
	for _, job := range jobs {
		got = append(got, job.Outcome+strings.Join(job.Findings, "+"))
	}
	if strings.Join(got, " ") != "finished finished error error killed finished finishedidle finished" || len(unread) > 0 ||
		*jobs[5].Log != "/home/alice/a.log" || *jobs[5].Devices[0].PeakBytes != 11051991040 {
		t.Errorf("got %v and %v", jobs, unread)
	}
}

func FuzzLine(f *testing.F) {
	f.Add(running("a").encode())
	f.Add([]byte(`{"version":1,"job":"a","devices":null}`))
	f.Add(encodeLine(7, running("a").encode()))
	f.Fuzz(func(t *testing.T, text []byte) {
		newReader(0, func([]byte, State) bool { return true }).readLine(-1, text)
		if job, ok := (Jobs{}).decode(text); ok && (job.Devices == nil || job.Findings == nil) {
			t.Errorf("%+v has a list that would be null", job)
		}
		record, ok := decodeRecord(text)
		if !ok {
			return
		}
		if again, ok := decodeRecord(record.encode()); !ok || again != record || record.Ended().Before(record.Began) {
			t.Errorf("%v comes back as %v", record, again)
		}
	})
}

func TestAFillersRecordsOpen(t *testing.T) {
	s := At(t.TempDir())
	must(t, os.CopyFS(ownDir(s), os.DirFS("../../testdata/formats/usage-1-filler")))
	all, unread := readAll(t, s)
	if len(all) != 5 || len(unread) > 0 {
		t.Fatalf("got %v and %v", all, unread)
	}
	if job, first, again := all[0], all[1], all[2]; job.Filler || !first.Yielded || !again.Filler || again.Yielded || again.Waited != 835*time.Millisecond {
		t.Errorf("got %v", all)
	}
}
