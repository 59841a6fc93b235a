package proc

import "slices"

// Adopt adds the descendants of another process to the tree, as guests. They are the job's to measure, and never to signal.
func (t *Tree) Adopt(root ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.ContainsFunc(t.guests, func(guest *Tree) bool { return guest.root == root }) {
		t.guests = slices.DeleteFunc(slices.Clone(t.guests), func(guest *Tree) bool { return !Alive(guest.root) })
		t.guests, t.adoptions = append(t.guests, &Tree{root: root, children: t.children}), t.adoptions+1
	}
}

// Adoptions counts the roots that have been adopted. When it grows, a process that was no member may have become one.
func (t *Tree) Adoptions() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.adoptions
}

func (t *Tree) guestTrees() []*Tree {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.guests
}

// Members is Own with the guests.
func (t *Tree) Members() []Info {
	members := t.Own()
	for _, guest := range t.guestTrees() {
		if found := guest.Own(); Alive(guest.root) { // or its PID may have been used again
			members = append(members, found...)
		}
	}
	return members
}

// Contains reports whether the process with this PID is in the tree, and
// describes it if so. One that has ended stays in the tree until it is reaped.
func (t *Tree) Contains(pid int) (Info, bool) {
	for _, guest := range t.guestTrees() {
		if info, member := guest.owns(pid); member {
			return info, true
		}
	}
	return t.owns(pid)
}
