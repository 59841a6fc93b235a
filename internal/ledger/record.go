package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"vramrun/internal/units"
)

// State is how far a job has come.
type State string

// The states, in order. A claim that meets a conflict goes back to Waiting.
// A Held job is outside the queue until the jobs that it comes after have succeeded. To release 0.1.0 it is a run that books nothing.
const (
	Held     State = "held"
	Waiting  State = "waiting"
	Claiming State = "claiming"
	Running  State = "running"
	Ended    State = "ended"
)

// Record is what a job publishes. Later formats may add fields and states, but
// keep the header line and the meaning of these fields, so that any release
// respects any other's bookings.
type Record struct {
	State State  `json:"state"`
	Name  string `json:"name"`
	// Parent is the job whose booking this one divides, and Above are that job's own, nearest first.
	Parent string   `json:"parent,omitempty"`
	Above  []string `json:"above,omitempty"`
	// InBatch is zero unless the job is a batch's line.
	InBatch BatchLine `json:"batch,omitzero"`
	// PID is vramrun's own. Like PIDs, it is a hint for attribution, never proof of life nor signalled.
	PID       int    `json:"pid"`
	Namespace uint64 `json:"pid_namespace"`

	// After are the jobs that a Held one still waits for: ids, or lines like sweep.txt:7.
	After []string `json:"after,omitempty"`

	// The request is for any Count of the Candidates.
	Count      int     `json:"count"`
	Candidates []Share `json:"options,omitempty"`
	Pack       bool    `json:"pack,omitempty"`
	MPS        MPS     `json:"mps,omitzero"`
	// Auto is --policy auto, and First is --first.
	Auto  bool `json:"auto,omitempty"`
	First bool `json:"first,omitempty"`
	// Guessed is set if the size comes from another line of its batch. It then shares its GPUs only with that batch.
	Guessed bool `json:"guessed,omitempty"`
	// TimeLimit is the longest that the job can run, grace included, and Typical how long earlier runs took. Each is 0 if unknown.
	TimeLimit time.Duration `json:"limit_ns,omitempty"`
	Typical   time.Duration `json:"typical_ns,omitempty"`
	// Short is set if it will be gone soon enough to use room that is kept for a start that nobody can foresee.
	Short bool `json:"short,omitempty"`
	// Filler is --yield, and Restarts counts how often it has been stopped for another job.
	Filler   bool `json:"filler,omitempty"`
	Restarts int  `json:"restarts,omitempty"`
	// Cap is the most GPUs that its user may have booked once it has started, or 0.
	Cap float64 `json:"cap,omitempty"`
	// Outside is how many GPUs a waiter has seen its user hold without vramrun. It is 0 unless that matters.
	Outside float64 `json:"outside_gpus,omitempty"`

	// The place in the queue is given by Round and then Arrived.
	Round   int64     `json:"round"`
	Arrived time.Time `json:"arrived"`
	// View is the same for waiters that see the same GPUs and processes.
	View string `json:"view,omitempty"`
	// Blockers are the running jobs ahead of a waiter, and Progress is when one last ended.
	Blockers []string  `json:"blockers,omitempty"`
	Progress time.Time `json:"progress,omitzero"`
	// Expiries counts how often its reservation timed out with only later jobs in its way.
	Expiries int `json:"setbacks,omitempty"`
	// Blocked is set while it could not start even if every job ended.
	Blocked bool `json:"shut_out,omitempty"`
	// FarBack is set at the back of a long cohort, where a waiter touches its entry less often.
	FarBack bool `json:"distant,omitempty"`
	// Version is that of the rule by which it waits.
	Version int `json:"rule,omitempty"`
	// Passed counts the later jobs that it has seen start, and LastPassed is when the latest did.
	Passed     int       `json:"passed,omitempty"`
	LastPassed time.Time `json:"last_passed,omitzero"`
	// Slot is what is kept for it. StartsBy is set once no racing slot or booking is found to be in the way.
	Slot     Slot      `json:"slot,omitzero"`
	StartsBy time.Time `json:"starts_by,omitzero"`
	// HeldBy names the site's rule that keeps it waiting, if one does.
	HeldBy string `json:"held_by,omitempty"`
	// OverCap has the UUIDs of the Candidates that the Cap keeps it off for now.
	OverCap []string `json:"over_cap,omitempty"`
	// Displaces are the fillers that must go before it can start. Each stops itself when it reads this.
	Displaces []string `json:"displaces,omitempty"`
	// Vacated is what a filler had booked until just before it Arrived. Its memory may linger there.
	Vacated []Share `json:"vacated,omitempty"`
	// ServerTaken is set while another user's programs, which have no booking, hold its MPS server.
	ServerTaken bool `json:"-"`

	// The booking dates from Started. PIDs are those that the driver lists for the job, unless it is Unmeasured.
	Booked     []Share   `json:"booked,omitempty"`
	Started    time.Time `json:"started,omitzero"`
	PIDs       []int     `json:"pids,omitempty"`
	Unmeasured bool      `json:"unmeasured,omitempty"`
	// EndsBy is when its TimeLimit runs out.
	EndsBy time.Time `json:"ends_by,omitzero"`
	// YieldsBy is when a filler's grace ends, once it is stopping for another job.
	YieldsBy time.Time `json:"yields_by,omitzero"`
	// Resting is set while the job has not worked on its GPUs for a while.
	Resting bool `json:"resting,omitempty"`
	// IdleSince is when that began, if it is known.
	IdleSince time.Time `json:"idle_since,omitzero"`
	// Survivors are the processes for which the booking is kept, now that the command has ended.
	Survivors []int `json:"survivors,omitempty"`
}

func (r *Record) hasBooking() bool { return r.State != Ended && len(r.Booked) > 0 }

// Names reports whether the record gives this PID as one of the job's.
func (r *Record) Names(pid int) bool {
	return pid == r.PID || slices.Contains(r.PIDs, pid) || slices.Contains(r.Survivors, pid)
}

// ShareOn returns the booking's share of a GPU, or a zero Share if it has none.
func (r *Record) ShareOn(uuid string) Share {
	for _, share := range r.Booked {
		if share.UUID == uuid {
			return share
		}
	}
	return Share{}
}

// storedRecord is a Record's JSON. A waiter whose MPS server is taken stores its Candidates under another name.
// So does one that is OverCap. The first also stores no View, so that nobody counts on it to poll the driver.
type storedRecord struct {
	Record
	AwaitingServer []Share `json:"awaiting_server,omitempty"`
	BeforeCap      []Share `json:"options_before_cap,omitempty"`
	// Rule 2 would keep room for some waiters that can't take it. Their Candidates are here, where it doesn't look.
	Rule3Candidates []Share `json:"options_rule3,omitempty"`
	// Guess is what a Guessed job has booked. Its Booked is stored as all of each GPU, which keeps earlier releases off them.
	Guess []Share `json:"guess,omitempty"`
}

// keptFromOthers is the booking as it is to whoever doesn't know the job's batch.
func (r *Record) keptFromOthers() []Share {
	shares := slices.Clone(r.Booked)
	for i, share := range shares {
		if r.Guessed {
			shares[i].Bytes = max(share.Bytes, share.Usable)
		}
	}
	return shares
}

// RuleVersion is that of this release's admission rule.
const RuleVersion = 3

// Slot is a time at which these GPUs are sure to have room for a waiter.
type Slot struct {
	At    time.Time `json:"at"`
	UUIDs []string  `json:"uuids"`
}

// MPS says whose client a job is.
type MPS struct {
	// Daemon is the same for jobs that would use one control daemon, and empty without --mps.
	Daemon string `json:"daemon,omitempty"`
	// Private is set for a daemon that vramrun starts, and MultiUser for one that serves all users at once.
	Private   bool `json:"private,omitempty"`
	MultiUser bool `json:"multi_user,omitempty"`
	// Ambient is set if, without --mps, there is a daemon that its programs will find.
	Ambient bool `json:"ambient,omitempty"`
}

// Share is memory on one GPU, wanted or booked.
type Share struct {
	UUID  string `json:"uuid"`
	Bytes int64  `json:"bytes"`
	// GPUInstance is the same for MIG instances that share their memory, for readers that see only one.
	GPUInstance string `json:"gpu_instance,omitempty"`
	// Whole means that the GPU is not shared. A candidate then needs at least
	// Bytes of an idle GPU; a booking's Bytes are all that is usable.
	Whole bool `json:"whole,omitempty"`
	// Sole is set where the GPU's compute mode keeps every other job off it, however small the share.
	Sole bool `json:"sole,omitempty"`
	// Usable is the GPU's size, for readers that cannot see it.
	Usable int64 `json:"usable"`
	// Outside is what outsiders held when the booking was made, and Peak is the
	// most that an ended job held. They tell lingering memory from outsiders'.
	// Inherited counts the bookings through which Outside was copied without being measured.
	Outside   int64 `json:"outside,omitempty"`
	Inherited int   `json:"hearsay,omitempty"`
	Peak      int64 `json:"peak,omitempty"`
}

// Fraction is how much of a GPU the share counts as. It is all of one whose size is unknown.
func (s Share) Fraction() float64 {
	if s.Whole || s.Sole || s.Bytes >= s.Usable {
		return 1
	}
	return float64(s.Bytes) / float64(s.Usable)
}

// GPUsOf counts shares in GPUs.
func GPUsOf(shares ...Share) (gpus float64) {
	for _, share := range shares {
		gpus += share.Fraction()
	}
	return gpus
}

const (
	formatVersion = 1
	magic         = "vramrun-entry "
	// The header holds the version, then the length and CRC-32 of the JSON
	// after it. Entries are rewritten in place, so a reader can catch half a write.
	headerFormat = magic + "%d %d %08x\n"
	maxFileSize  = 256 << 10
	maxRound     = 1 << 60
)

var (
	errForeign = errors.New("not a ledger entry")
	errTorn    = errors.New("ledger entry is being written")
)

func encode(record Record) ([]byte, error) {
	stored := storedRecord{Record: record}
	if record.ServerTaken {
		stored.AwaitingServer, stored.Candidates, stored.View = record.Candidates, nil, ""
	} else if record.Filler || record.Outside > 0 || record.Guessed && (record.Blocked || len(record.OverCap) > 0) {
		stored.Rule3Candidates, stored.Candidates = record.Candidates, nil
	} else if len(record.OverCap) > 0 {
		stored.BeforeCap, stored.Candidates = record.Candidates, nil
	}
	if record.Guessed {
		stored.Guess, stored.Booked = record.Booked, record.keptFromOthers()
	}
	return withHeader(stored)
}

// withHeader gives a file's content: the header, and then the JSON.
func withHeader(stored any) ([]byte, error) {
	body, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, headerFormat+"%s\n", formatVersion, len(body), crc32.ChecksumIEEE(body), body), nil
}

// unwrap returns the JSON in a file's content, and its checksum.
func unwrap(content []byte) (body []byte, checksum uint32, err error) {
	header, rest, _ := bytes.Cut(content, []byte("\n"))
	if !bytes.HasPrefix(header, []byte(magic)) {
		return nil, 0, errForeign
	}
	fields := strings.Fields(string(header[len(magic):])) // Sscanf would be a tenth of a long queue's scan
	if len(fields) != 3 {
		return nil, 0, errTorn
	}
	length, lengthErr := strconv.Atoi(fields[1])
	sum, sumErr := strconv.ParseUint(fields[2], 16, 32)
	if checksum = uint32(sum); lengthErr != nil || sumErr != nil || length < 0 || length > len(rest) || crc32.ChecksumIEEE(rest[:length]) != checksum {
		return nil, 0, errTorn
	}
	return rest[:length], checksum, nil
}

// decode reads another user's JSON, and forces its numbers into range.
func decode(body []byte) (Record, error) {
	var stored storedRecord
	var mistyped *json.UnmarshalTypeError // costs that field only
	if err := json.Unmarshal(body, &stored); err != nil && !errors.As(err, &mistyped) {
		return Record{}, errForeign
	}
	record := stored.Record
	if len(stored.AwaitingServer) > 0 {
		record.ServerTaken, record.Candidates = true, stored.AwaitingServer
	} else if len(stored.BeforeCap) > 0 {
		record.Candidates = stored.BeforeCap
	} else if len(stored.Rule3Candidates) > 0 {
		record.Candidates = stored.Rule3Candidates
	}
	if record.Guessed && len(stored.Guess) > 0 {
		record.Booked = stored.Guess
	}
	switch record.State {
	case Held, Waiting, Claiming, Running, Ended:
	default:
		record.State = Running // a later format's state: whatever it has booked stands
	}
	record.Count, record.Restarts, record.Outside = max(record.Count, 1), max(record.Restarts, 0), max(record.Outside, 0)
	record.Round = min(max(record.Round, 0), maxRound)
	record.Candidates, record.Booked, record.Vacated = sanitize(record.Candidates), sanitize(record.Booked), sanitize(record.Vacated)
	return record, nil
}

// sanitize forces the amounts into range, and keeps only the first share of each GPU.
func sanitize(shares []Share) []Share {
	var kept []Share
	seen := map[string]bool{}
	for _, share := range shares {
		for _, amount := range []*int64{&share.Bytes, &share.Usable, &share.Outside, &share.Peak} {
			*amount = min(max(*amount, 0), units.MaxBytes)
		}
		if !seen[share.UUID] {
			seen[share.UUID] = true
			kept = append(kept, share)
		}
	}
	return kept
}
