package selector

import (
	"slices"

	"vramrun/internal/ledger"
)

// mpsClientLimit is how many clients a server takes on one GPU, on every driver from Volta on.
const mpsClientLimit = 48

// mpsUse is a job's or a waiter's relation to MPS. It is zero for one that has none.
type mpsUse struct {
	ledger.MPS
	uid int
	// alone is set if its server on an exclusive-process GPU could serve no other job.
	alone bool
}

func mpsUseOf(entry ledger.Entry) mpsUse {
	return mpsUse{MPS: entry.MPS, uid: entry.UID, alone: entry.MPS.Private && entry.Count > 1}
}

func (u mpsUse) sharesDaemon(other mpsUse) bool { return u.Daemon != "" && u.Daemon == other.Daemon }

// rivals reports whether the two need one daemon's server for different users.
func (u mpsUse) rivals(other mpsUse) bool {
	return u.sharesDaemon(other) && u.uid != other.uid && !u.MultiUser && !other.MultiUser
}

// throughMPS adjusts a copy of a card to what a waiter could do there.
func (c *card) throughMPS(u mpsUse) {
	clients, allShare := 0, u.Daemon != "" && !u.alone
	if !u.Private {
		clients = c.outsideClients
	}
	for _, t := range c.tenants {
		if u.sharesDaemon(t.mps) {
			clients += max(t.processes, 1)
		}
		allShare = allShare && u.sharesDaemon(t.mps) && !t.mps.alone
	}
	c.crowded = u.Daemon != "" && clients >= mpsClientLimit
	if !c.single {
		return
	}
	// The server is the one process of an exclusive-process GPU.
	reachable := u.Ambient || u.Daemon != "" && (!u.Private || !u.alone && slices.Contains(c.serverOwners, u.uid))
	switch {
	case len(c.serverOwners) > 0 && len(c.tenants) == 0 && !reachable:
		c.strangers = true
	case allShare && (!c.strangers || c.outsideClients > 0 && !u.Private):
		c.single, c.multiplexed = false, true
	}
}

// rival is a job that has the waiter's daemon for another user, or an earlier waiter whose turn with it comes first.
func (s state) rival(w waiter, holds []*hold) (running []tenant, yieldsTo string) {
	for _, t := range s.mpsJobs {
		if w.mps.rivals(t.mps) {
			running = append(running, t)
		}
	}
	if at := slices.IndexFunc(holds, func(h *hold) bool { return w.mps.rivals(h.mps) }); at >= 0 {
		yieldsTo = holds[at].id
	}
	return running, yieldsTo
}
