package ledger

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"vramrun/internal/units"
	"vramrun/internal/voice"
)

func join(t *testing.T, record Record) (*Ledger, *Ticket) {
	t.Helper()
	l := At(filepath.Join(t.TempDir(), "ledger"))
	ticket, err := l.Join(NewID(), record)
	if err != nil {
		t.Fatal(err)
	}
	return l, ticket
}

func TestAFailureGetsTheHintThatFitsIt(t *testing.T) {
	for errno, want := range map[syscall.Errno]string{
		syscall.EACCES: "chmod 1777", syscall.EDQUOT: "free some space", syscall.EMFILE: "ulimit -n", syscall.EROFS: "local file system",
	} {
		err := At("/ledger").failure("join", &os.PathError{Op: "open", Path: "/ledger/x", Err: errno})
		if hint := voice.HintOf(err); !strings.Contains(hint, want) {
			t.Errorf("%v: the hint is %q", err, hint)
		}
	}
}

func scanOne(t *testing.T, l *Ledger) Entry {
	t.Helper()
	entries, err := l.Scan()
	if err != nil || len(entries) != 1 {
		t.Fatalf("got %v, %v; want one entry", entries, err)
	}
	return entries[0]
}

func wrap(version int, body string) []byte {
	return fmt.Appendf(nil, headerFormat+"%s", version, len(body), crc32.ChecksumIEEE([]byte(body)), body)
}

func TestANewerFormatIsStillRespected(t *testing.T) {
	l, ticket := join(t, Record{})
	newer := wrap(7, `{"state":"hibernating","count":"many","new":{"x":[1]},"booked":[{"uuid":"GPU-1","bytes":5,"colour":"red"}]}`)
	if _, err := ticket.file.WriteAt(newer, 0); err != nil {
		t.Fatal(err)
	}
	if entry := scanOne(t, l); !entry.Live || entry.State != Running || len(entry.Booked) != 1 || entry.Booked[0].Bytes != 5 {
		t.Errorf("got %+v", entry)
	}
}

func TestAReaderNeverMissesAnEntryThatIsBeingRewritten(t *testing.T) {
	l, ticket := join(t, Record{State: Running})
	done := make(chan error)
	go func() {
		var err error
		for i := 0; i < 3000 && err == nil; i++ {
			err = ticket.Update(func(record *Record) { record.PIDs = make([]int, i*37%5000) })
		}
		done <- err
	}()
	for {
		if !scanOne(t, l).Live {
			t.Fatal("the entry is not live")
		}
		select {
		case err := <-done:
			if err != nil {
				t.Fatal(err)
			}
			return
		default:
		}
	}
}

func TestAnEndedBookingIsRememberedOnlyForWaiters(t *testing.T) {
	l, job := join(t, Record{State: Running, Booked: []Share{{UUID: "GPU-1", Bytes: 5}}})
	waiter, err := l.Join(NewID(), Record{State: Waiting})
	if err != nil {
		t.Fatal(err)
	}
	job.Release(map[string]int64{"GPU-1": 9})
	if entry, found := l.Peek(job.id); !found || entry.Live || entry.Booked[0].Peak != 9 {
		t.Errorf("with a waiter: %+v, %v", entry, found)
	}
	waiter.Release(nil)
	if left, _ := os.ReadDir(l.dir); len(left) > 0 {
		t.Errorf("with none: %v", left)
	}
}

func TestRefreshKeepsAnEntryFromCleaners(t *testing.T) {
	l, ticket := join(t, Record{State: Running, Name: "kept"})
	path, old := l.path(ticket.id, entrySuffix), time.Now().Add(-240*time.Hour)
	if err := os.Chtimes(path, old, old); err != nil {
		t.Fatal(err)
	}
	if rebuilt, err := ticket.Refresh(); rebuilt || err != nil || time.Since(scanOne(t, l).Touched) > time.Hour {
		t.Errorf("an old entry: rebuilt %v, %v, touched %v", rebuilt, err, scanOne(t, l).Touched)
	}
	if err := os.RemoveAll(l.dir); err != nil {
		t.Fatal(err)
	}
	if rebuilt, err := ticket.Refresh(); !rebuilt || err != nil || !scanOne(t, l).Live || scanOne(t, l).Name != "kept" {
		t.Errorf("a deleted entry: rebuilt %v, %v, as %+v", rebuilt, err, scanOne(t, l))
	}
}

func FuzzEntry(f *testing.F) {
	for _, seed := range []string{
		`{"state":"running","booked":[{"uuid":"a","bytes":1},{"uuid":"a","bytes":-1}]}`, `{"count":-3,"round":9223372036854775807}`,
		`{"options":[{"bytes":9223372036854775807}]}`, `[]`, `null`, magic + "1 -5 0\n", magic + "1 2 a3a6bf43\n{}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, content := range [][]byte{[]byte(text), wrap(formatVersion, text)} {
			body, _, err := unwrap(content)
			if err != nil {
				continue
			}
			record, err := decode(body)
			if err != nil {
				continue
			}
			for _, share := range append(record.Booked, record.Candidates...) {
				if share.Bytes < 0 || share.Bytes > units.MaxBytes {
					t.Fatalf("%q gives %d bytes", content, share.Bytes)
				}
			}
			if record.Count < 1 || record.Round < 0 || record.Round > maxRound {
				t.Fatalf("%q gives %+v", content, record)
			}
		}
	})
}

func TestNobodyCountsOnAWaiterForAnMPSServerToPoll(t *testing.T) {
	record := Record{State: Waiting, View: "view", Candidates: []Share{{UUID: "GPU-1", Bytes: 5}}, ServerTaken: true}
	content, err := encode(record)
	if fields := fieldsOf(t, content); err != nil || fields["options"] != nil || fields["view"] != nil {
		t.Errorf("stored as %s, %v", content, err)
	}
	l, _ := join(t, record)
	if entry := scanOne(t, l); !entry.ServerTaken || len(entry.Candidates) != 1 {
		t.Errorf("read as %+v", entry)
	}
}
