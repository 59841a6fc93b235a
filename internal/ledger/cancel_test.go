package ledger

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func askOnce(l *Ledger, id string, uid int) error {
	request, err := l.CancelJob(id, uid)
	if err == nil {
		request.Close()
	}
	return err
}

func TestARequestNeverReachesAJobOrAFileUnderAnotherName(t *testing.T) {
	l, ticket := join(t, Record{State: Running})
	other, err := os.Create(l.dir + "-other")
	check(t, err)
	defer other.Close()
	_, err = other.WriteString("a locked file that is no entry")
	check(t, errors.Join(err, setLock(other, unix.F_WRLCK, keeperByte), other.Chmod(0o600)))

	for _, target := range []string{ticket.path(), other.Name()} {
		for _, link := range []func(string, string) error{os.Link, os.Symlink} {
			alias := NewID()
			check(t, link(target, l.path(alias, entrySuffix)))
			err := askOnce(l, alias, os.Geteuid())
			if info, _ := other.Stat(); err == nil || ticket.CancelAsked() || info.Mode() != 0o600 {
				t.Fatalf("a link to %s was followed: %v", target, err)
			}
			check(t, os.Remove(l.path(alias, entrySuffix)))
		}
	}
	if err := askOnce(l, ticket.id, os.Geteuid()+1); err == nil || ticket.CancelAsked() {
		t.Fatal("a file that has changed hands was cancelled")
	}
	renamed := NewID()
	check(t, os.Rename(ticket.path(), l.path(renamed, entrySuffix)))
	if _ = askOnce(l, renamed, os.Geteuid()); ticket.CancelAsked() {
		t.Fatal("a job was cancelled under another's id")
	}
}

func TestARequestFollowsARebuiltEntry(t *testing.T) {
	l, ticket := join(t, Record{State: Running})
	request, err := l.CancelJob(ticket.id, os.Geteuid())
	check(t, err)
	defer request.Close()
	check(t, os.RemoveAll(l.dir))
	_, err = ticket.Refresh()
	check(t, err)
	if _, err := request.Heartbeat(); err != nil || !ticket.CancelAsked() {
		t.Fatalf("the request was lost: %v", err)
	}
	ticket.Release(nil)
	if _, err := request.Heartbeat(); !errors.Is(err, ErrGone) {
		t.Errorf("after the release: %v", err)
	}
}
