package proc

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"sync"
)

// retries bounds how often a walk starts again because the tree moved under it.
const retries = 16

// Tree is the descendants of a subreaper that belong to its job. It is safe for concurrent use, provided that its exempt function is.
//
// If the root ends first, its orphans go to init. The tree is then the members that were seen before, their
// descendants, and any process that has inherited the job's id, as one does that detaches itself between two looks.
type Tree struct {
	root     ID
	job      string
	exempt   func(Info) bool
	children func() childLister

	mu sync.Mutex
	// seen are the members at the last look. searched is set once every process has been looked at since the root's end.
	seen     map[ID]bool
	searched bool
	// guests is replaced, never changed in place.
	guests    []*Tree
	adoptions int
}

// NewTree is for the children that this process is about to start. The descendants that exist already are left out.
func NewTree(exempt func(Info) bool) *Tree {
	earlier := map[ID]bool{}
	for _, info := range TreeOf(os.Getpid(), "", nil).Members() {
		earlier[info.ID] = true
	}
	return TreeOf(os.Getpid(), "", func(info Info) bool { return earlier[info.ID] || exempt != nil && exempt(info) })
}

// TreeOf is for a job's keeper. A process for which exempt (which may be nil) says true is left out, with its descendants.
func TreeOf(root int, job string, exempt func(Info) bool) *Tree {
	info, _ := Stat(root) // without /proc, there are no members
	return &Tree{root: ID{root, info.Start}, job: job, exempt: exempt, children: newChildLister}
}

func (t *Tree) excludes(info Info) bool { return t.exempt != nil && t.exempt(info) }

func (t *Tree) rootless() bool { return t.job != "" && !Alive(t.root) }

// Orphaned reports whether a member has no parent in the tree. So it is for the command too.
func (t *Tree) Orphaned(member Info) bool {
	if !t.rootless() {
		return member.Parent == t.root.PID
	}
	_, hasParent := t.Contains(member.Parent)
	return !hasParent
}

// owns is Contains without the guests.
func (t *Tree) owns(pid int) (Info, bool) {
	for range retries {
		info, err := Stat(pid)
		if err != nil {
			break
		}
		member, settled := t.climb(info)
		if member {
			return info, true
		}
		if settled {
			break
		}
	}
	return Info{}, false
}

// climb follows parent links from info. It is not settled if one changed on the way.
func (t *Tree) climb(info Info) (member, settled bool) {
	var line []Info
	for info.ID != t.root && info.Parent != 0 {
		if t.excludes(info) {
			return false, true
		}
		line = append(line, info)
		parent, parentErr := Stat(info.Parent)
		// A parent's PID is freed only after its children have been given
		// away, so a link that still holds proves that we read the real parent.
		again, err := Stat(info.PID)
		if err != nil || again.ID != info.ID || again.Parent != info.Parent {
			return false, false
		}
		if parentErr != nil {
			break // hidden by hidepid
		}
		if info = parent; info.ID == t.root {
			return true, true
		}
	}
	return t.rootless() && slices.ContainsFunc(line, t.wasLeftBehind), true
}

// wasLeftBehind is for a tree with no root.
func (t *Tree) wasLeftBehind(info Info) bool {
	t.mu.Lock()
	seen := t.seen[info.ID]
	t.mu.Unlock()
	return seen || info.Start >= t.root.Start && InJob(info.PID, t.job)
}

// Own lists the processes in the tree that have not ended, parents first. It leaves out the guests.
func (t *Tree) Own() []Info {
	if !Visible() {
		return nil
	}
	mark := Now()
	w := descent{tree: t, seen: make(map[int]bool)}
	// A process orphaned during the walk moves to the root, which has been
	// read already. So read the root again until it shows nobody new of the job's.
	for try := 0; try < retries && !t.rootless(); try++ {
		before := len(w.seen) - w.excluded
		w.children = t.children()
		w.visit(t.root.PID)
		if len(w.seen)-w.excluded == before {
			break
		}
	}
	if t.rootless() {
		w = t.leftBehind()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil {
		t.seen = map[ID]bool{}
	}
	if mark.Shortage() == nil {
		maps.DeleteFunc(t.seen, func(id ID, _ bool) bool { return !w.seen[id.PID] && !Alive(id) })
	}
	for _, member := range w.members {
		t.seen[member.ID] = true
	}
	return w.members
}

// leftBehind walks a tree that has no root. Only the end of a member can hide another, so only then is every process looked at.
func (t *Tree) leftBehind() descent {
	t.mu.Lock()
	seen, searched := slices.Collect(maps.Keys(t.seen)), t.searched
	t.searched = true
	t.mu.Unlock()

	w := descent{tree: t, seen: make(map[int]bool), children: t.children()}
	walkFrom := func(tops []Info) {
		slices.SortFunc(tops, func(a, b Info) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.PID-b.PID) }) // parents first
		for _, top := range tops {
			if w.seen[top.PID] || top.Ended() || !t.wasLeftBehind(top) {
				continue
			}
			if _, member := t.owns(top.PID); member {
				w.seen[top.PID], w.members = true, append(w.members, top)
				w.visit(top.PID)
			}
		}
	}
	var known []Info
	for _, id := range seen {
		if info, err := Stat(id.PID); err == nil && info.ID == id {
			known = append(known, info)
		}
	}
	if walkFrom(known); !searched || slices.ContainsFunc(seen, func(id ID) bool { return !Alive(id) }) {
		walkFrom(All())
		walkFrom(All()) // a process that forks and ends can slip through one pass
	}
	return w
}

// descent is one walk down a tree.
type descent struct {
	tree     *Tree
	children childLister
	seen     map[int]bool
	excluded int // how many of those seen
	members  []Info
}

func (w *descent) visit(parent int) {
	for _, pid := range w.children(parent) {
		if w.seen[pid] {
			continue
		}
		w.seen[pid] = true
		info, err := Stat(pid)
		if err != nil {
			continue
		}
		if w.tree.excludes(info) {
			w.excluded++
			continue
		}
		if info.Parent != parent {
			// Either orphaned since it was listed, or a stranger with a reused PID.
			var ok bool
			if info, ok = w.tree.owns(pid); !ok {
				continue
			}
		}
		if !info.Ended() {
			w.members = append(w.members, info)
		}
		w.visit(pid)
	}
}
