package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"vramrun/internal/proc"
)

// OneLedgerRemedy is the cure for what OtherLedger finds.
const OneLedgerRemedy = "set VRAMRUN_DIR to one directory for everybody, outside any private /tmp, and give containers a bind mount of it"

// OtherLedger describes a process that the driver lists on a GPU, if it is seen to be of a running
// job that has its booking in another ledger. In any doubt it returns "".
func (l *Ledger) OtherLedger(pid int, gpu string) string {
	for _, ancestor := range proc.Ancestors(pid) {
		if !strings.Contains(ancestor.Name, "vramrun") {
			continue
		}
		sign, booked := bookingOf(ancestor.PID)
		if !booked {
			continue
		}
		// A job that this process runs inside has booked for it. And in a container, the driver's PID may be another namespace's.
		inside := slices.ContainsFunc(proc.Ancestors(os.Getpid()), func(own proc.Info) bool { return own.ID == ancestor.ID })
		if inside || proc.OffGPU(pid) || l.mayHave(ancestor.PID, sign) {
			return ""
		}
		if again, booked := bookingOf(ancestor.PID); !booked || again.dir != sign.dir {
			return "" // it has just ended
		}
		where := ""
		if sign.dir != "" && sign.dir != l.dir {
			where = ", in " + sign.dir
		}
		return fmt.Sprintf("%s on %s is a vramrun job of another ledger%s, so the two can overbook GPUs", proc.Describe(pid), gpu, where)
	}
	return ""
}

// bookingSign has the entries that a vramrun has open, and their directory. It is empty for another user's.
type bookingSign struct {
	ids []string
	dir string
}

// bookingOf reports whether a vramrun has an entry in some ledger. Of another user's, only its running command shows that.
func bookingOf(pid int) (sign bookingSign, booked bool) {
	paths, err := proc.OpenFiles(pid)
	if err != nil {
		return sign, slices.ContainsFunc(proc.Children(pid), func(child int) bool {
			info, _ := proc.Stat(child) // one that has ended has no name
			return info.Name == proc.WitnessName
		})
	}
	for _, path := range paths {
		if id, isEntry := strings.CutSuffix(filepath.Base(path), entrySuffix); isEntry && validID(id) {
			sign.ids, sign.dir = append(sign.ids, id), filepath.Dir(path)
		}
	}
	return sign, len(sign.ids) > 0
}

// mayHave reports whether some entry is, or could be, that of the vramrun with this PID.
func (l *Ledger) mayHave(pid int, sign bookingSign) bool {
	contents, err := l.Read(Query{Awake: func(*Entry) bool { return true }})
	return err != nil || slices.ContainsFunc(contents.Entries, func(entry Entry) bool {
		if len(sign.ids) > 0 {
			return slices.ContainsFunc(sign.ids, func(id string) bool { return markID(id) == markID(entry.ID) }) // all that a deleted entry has
		}
		return entry.Deleted || entry.PID == pid || entry.Live && entry.State == Running && entry.Namespace != proc.Namespace()
	})
}
