package proc

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"
)

func wantStopped(t *testing.T, tree *Tree, grace time.Duration) {
	t.Helper()
	if survivors := (Stop{Targets: tree.Members, Grace: grace}).Run(t.Context()); survivors != nil {
		t.Fatalf("survivors: %v", survivors)
	}
	wantMembers(t, tree)
}

func TestSignalSparesALaterProcessWithThePID(t *testing.T) {
	s := start(t, "read x")
	if err := Signal(ID{s.ID.PID, s.ID.Start - 1}, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("got %v, want ESRCH", err)
	}
	s.proceed()
	if status := s.status(); status != 0 {
		t.Errorf("it ended with status %#x", status)
	}
}

func TestStopWakesTheStoppedAndReturnsEarly(t *testing.T) {
	bystander := start(t, "read x")
	tree := NewTree(nil)
	s := start(t, `sleep 60 & trap 'exit 7' TERM; kill -STOP $$; wait`)
	await(t, s.ID.PID, "stopped", Info.Stopped)

	began := time.Now()
	wantStopped(t, tree, timeout)
	if status := s.status(); status.ExitStatus() != 7 || time.Since(began) >= timeout {
		t.Errorf("status %#x after %v; want exit 7 within the grace", status, time.Since(began))
	}
	if !Alive(bystander.ID) {
		t.Error("the bystander was stopped too")
	}
}

func TestStopLeavesATrapItsWorkAndAsksWhatItLeavesBehind(t *testing.T) {
	tree := NewTree(nil)
	s := start(t, `trap 'trap - TERM; sleep 0.2; status=$?; sleep 60 & exit $status' TERM; echo up; while :; do :; done`)
	s.line()
	Stop{Targets: tree.Members, Grace: timeout, Overdue: func(ids []ID) { t.Errorf("%v needed KILL", ids) }}.Run(t.Context())
	wantMembers(t, tree)
	if status := s.status(); status != 0 {
		t.Errorf("the trap's work ended with %#x", status)
	}
}

func TestStopAsksOnceThenKills(t *testing.T) {
	const grace = time.Second
	tree := NewTree(nil)
	s := start(t, `trap 'echo asked' TERM; echo up; while :; do read x; done`)
	s.line()

	began := time.Now()
	wantStopped(t, tree, grace)
	if status := s.status(); status.Signal() != syscall.SIGKILL || time.Since(began) < grace {
		t.Errorf("status %#x after %v; want KILL after the grace", status, time.Since(began))
	}
	if said, _ := s.lines.ReadString(0); said != "asked\n" {
		t.Errorf("it said %q, want one TERM", said)
	}
}

func TestStopOutrunsAForker(t *testing.T) {
	tree := NewTree(nil)
	s := start(t, `trap '' TERM; for i in $(seq 200); do (sleep 60 &); echo up; done; read x`)
	s.line()
	wantStopped(t, tree, 0)
}

func TestStopGivesUpOnTheUnkillable(t *testing.T) {
	s := start(t, "read x")
	stuck := []ID{{s.ID.PID, s.ID.Start + 1}} // never signalled, always listed
	if got := (Stop{Targets: func() []Info { return []Info{{ID: stuck[0]}} }}).run(t.Context(), 10*time.Millisecond); !slices.Equal(got, stuck) {
		t.Errorf("got %v, want %v", got, stuck)
	}
}
