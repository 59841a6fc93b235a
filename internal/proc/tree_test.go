package proc

import (
	"os"
	"slices"
	"testing"
)

// wantMembers checks both ways down the tree, and the way up.
func wantMembers(t *testing.T, tree *Tree, want ...int) {
	t.Helper()
	slices.Sort(want)
	scanning := TreeOf(os.Getpid(), "", nil)
	scanning.exempt = tree.exempt
	scanning.children = scanChildren
	for how, tree := range map[string]*Tree{"default": tree, "scan": scanning} {
		var got []int
		for _, info := range tree.Members() {
			got = append(got, info.PID)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("members by %s: got %v, want %v", how, got, want)
		}
	}
	for _, pid := range want {
		if info, ok := tree.Contains(pid); !ok || info.PID != pid {
			t.Errorf("Contains(%d) = %+v, %t", pid, info, ok)
		}
	}
}

func wantOutside(t *testing.T, tree *Tree, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		if info, ok := tree.Contains(pid); ok {
			t.Errorf("the tree contains %+v", info)
		}
	}
}

func TestTreeFollowsSetsidAndDoubleFork(t *testing.T) {
	tree := NewTree(nil)
	s := start(t, `read x <&3 & echo $!; (setsid cat <&3 & echo $!); echo forked; read x`)
	child, daemon := s.pid(), s.pid()
	s.line()
	wantMembers(t, tree, s.ID.PID, child, daemon)
	wantOutside(t, tree, os.Getpid(), os.Getppid(), 1, 0, -1, 1<<30)
}

func TestTreeLeavesOutEarlierChildren(t *testing.T) {
	earlier := start(t, `sleep 60 & echo $!; read x; sleep 60 & echo $!; wait`)
	old := earlier.pid()
	tree := NewTree(nil)
	earlier.proceed()
	young := earlier.pid()

	job := start(t, "read x")
	wantMembers(t, tree, job.ID.PID)
	wantOutside(t, tree, earlier.ID.PID, old, young)
}

func TestTreeLeavesOutExemptBranches(t *testing.T) {
	var daemon int
	tree := NewTree(func(info Info) bool { return info.PID == daemon })
	s := start(t, `sh -c 'echo $$; read x <&3 & echo $!; wait' & wait`)
	daemon = s.pid()
	server := s.pid()
	wantMembers(t, tree, s.ID.PID)
	wantOutside(t, tree, daemon, server)
}

func TestZombiesAreNoMembers(t *testing.T) {
	tree := NewTree(nil)
	s := start(t, "exit")
	await(t, s.ID.PID, "ended", Info.Ended)
	wantMembers(t, tree)
}

// The exempt function is called in the middle of a walk, so it can end the
// parent at the worst moment.
func TestWalksSurviveReparenting(t *testing.T) {
	for name, finds := range map[string]func(*Tree, int) bool{
		"up": func(tree *Tree, pid int) bool {
			_, ok := tree.Contains(pid)
			return ok
		},
		"down": func(tree *Tree, pid int) bool {
			return slices.ContainsFunc(tree.Members(), func(info Info) bool { return info.PID == pid })
		},
	} {
		t.Run(name, func(t *testing.T) {
			var parent *script
			tree := NewTree(func(Info) bool {
				if parent != nil {
					check(t, parent.cmd.Process.Kill())
					parent.status()
					parent = nil
				}
				return false
			})
			parent = start(t, `sleep 60 & echo $!; wait`)
			if child := parent.pid(); !finds(tree, child) || parent != nil {
				t.Errorf("lost pid %d (parent ended: %t)", child, parent == nil)
			}
		})
	}
}

func TestMembersRejectsAReusedPID(t *testing.T) {
	stranger := start(t, `read x <&3 & echo $!; wait`)
	reused := stranger.pid()
	tree := TreeOf(os.Getpid(), "", func(info Info) bool { return info.ID == stranger.ID })
	tree.children = func() childLister { return func(int) []int { return []int{reused} } }
	if got := tree.Members(); len(got) != 0 {
		t.Errorf("got %+v", got)
	}
}

// Every run ends with such a walk, since the watcher is still there.
func TestATreeOfOnlyExemptProcessesIsReadOnce(t *testing.T) {
	tree, passes := NewTree(func(Info) bool { return true }), 0
	start(t, "read x")
	tree.children = func() childLister {
		passes++
		return newChildLister()
	}
	if members := tree.Members(); members != nil || passes != 1 {
		t.Errorf("found %v in %d passes, want nobody in one", members, passes)
	}
}
