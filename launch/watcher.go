package launch

// #include "native.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A shortage of processes may keep the command from starting for shortageTimeout.
const (
	shortageTimeout = 5 * time.Second
	shortagePause   = 20 * time.Millisecond
	statusShortage  = 125
)

// Keeper is the watcher's side of the keeper. Its methods may be called from any goroutine.
type Keeper struct {
	*Supervisor
	// PID is the keeper's, whose descendants are the job.
	PID int

	socket   *os.File
	started  chan C.struct_launch_message
	answered chan struct{}
	// asked numbers our pings, and heard is the last that was answered.
	asked, heard atomic.Int64
	witness      atomic.Int64
	command      atomic.Pointer[Process]
	gone         chan struct{}
	// retained has each one's inode.
	retained map[int]uint64
	left     sync.Once
}

// attached is nil unless this program is a watcher.
var attached *Keeper

// Attached returns the keeper, or nil if this program is no watcher.
func Attached() *Keeper { return attached }

// PID is that of the process that was started, by which users know this vramrun.
func PID() int { return int(C.launch_keeper.top) }

// Decline is for a program that runs no command. In a watcher it never returns, and the keeper becomes the program instead.
func Decline() {
	if socket := int(C.launch_keeper.socket); socket != 0 {
		_ = send(socket, C.LAUNCH_DECLINE, 0, 0, nil) // a keeper that has been killed needs no answer
		os.Exit(0)
	}
}

// Attach makes this program the keeper's watcher. From then on only the keeper gets signals.
func Attach() {
	C.launch_prepare_watcher()
	socket := int(C.launch_keeper.socket)
	_ = unix.SetNonblock(socket, true) // so that no thread waits on it
	k := &Keeper{
		Supervisor: newSupervisor(), PID: int(C.launch_keeper.pid), socket: os.NewFile(uintptr(socket), "keeper"),
		started: make(chan C.struct_launch_message, 1), answered: make(chan struct{}, 1), gone: make(chan struct{}), retained: map[int]uint64{},
	}
	k.expectCommand()
	k.tell(C.LAUNCH_HELLO, 0, 0, nil)
	go k.listen()
	attached = k
}

func (k *Keeper) expectCommand() {
	k.command.Store(&Process{done: make(chan struct{}), signal: func(sig syscall.Signal) { k.tell(C.LAUNCH_SIGNAL, int64(sig), 0, nil) }})
}

// AllowRestart comes before Start. It retains all that the command inherits, and returns what to call between two runs of it.
// That puts stdin back to where it was, if it is a file.
func (k *Keeper) AllowRestart() (reset func()) {
	for _, fd := range inheritedDescriptors() {
		if k.retained[fd] == 0 {
			k.Retain(fd, false)
		}
	}
	offset, err := unix.Seek(unix.Stdin, 0, io.SeekCurrent)
	return func() {
		if err == nil && k.Lost() == nil { // a successor doesn't know where the first run began
			_, _ = unix.Seek(unix.Stdin, offset, io.SeekStart) // it has worked before
		}
		k.expectCommand()
		k.tell(C.LAUNCH_FORGET, 0, 0, nil)
	}
}

func bytesOf(message *C.struct_launch_message) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(message)), unsafe.Sizeof(*message))
}

func send(socket int, kind, a, b int64, file *os.File) error {
	var rights []byte
	if raw, err := file.SyscallConn(); err == nil { // unlike Fd, this leaves the descriptor's flags alone
		_ = raw.Control(func(fd uintptr) { rights = unix.UnixRights(int(fd)) }) // a closed one is none
	}
	return unix.Sendmsg(socket, bytesOf(&C.struct_launch_message{C.int64_t(kind), C.int64_t(a), C.int64_t(b)}), rights, nil, unix.MSG_NOSIGNAL)
}

// tell drops its error: a keeper that has gone shows in listen, and only one that is stopped leaves hundreds unread.
func (k *Keeper) tell(kind, a, b int64, file *os.File) {
	_ = send(int(C.launch_keeper.socket), kind, a, b, file)
}

func (k *Keeper) listen() {
	for {
		var message C.struct_launch_message
		if _, err := k.socket.Read(bytesOf(&message)); errors.Is(err, syscall.ECONNRESET) {
			continue // that only says that it left ours unread
		} else if err != nil {
			break
		}
		switch message.kind {
		case C.LAUNCH_STARTED:
			k.started <- message
		case C.LAUNCH_ENDED:
			command := k.command.Load()
			command.signals = uint64(message.b)
			command.finish(statusOf(unix.WaitStatus(message.a)))
		case C.LAUNCH_INTERRUPT:
			k.interrupt(syscall.Signal(message.a))
		case C.LAUNCH_PING:
			k.tell(C.LAUNCH_PONG, 0, 0, nil)
		case C.LAUNCH_PONG:
			k.heard.Store(int64(message.a))
			select {
			case k.answered <- struct{}{}:
			default:
			}
		}
	}
	close(k.gone)
	k.interrupt(syscall.SIGKILL)
	if command := k.command.Load(); !command.ended() {
		command.finish(KilledBy(syscall.SIGKILL)) // the kernel sees to that
	}
}

// Gone reports whether the keeper has ended. Before Leave, that means that it was killed.
func (k *Keeper) Gone() bool {
	select {
	case <-k.gone:
		return true
	default:
		return false
	}
}

// AwaitAwake returns at once unless the keeper is suspended, and then when it goes on or ctx ends. It has one caller at a time.
func (k *Keeper) AwaitAwake(ctx context.Context) error {
	ping := k.asked.Add(1)
	for k.tell(C.LAUNCH_PING, ping, 0, nil); k.heard.Load() < ping; {
		select {
		case <-k.answered:
		case <-k.gone:
			return nil // Interrupted tells
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Wake continues a keeper that is suspended. The command doesn't notice.
func (k *Keeper) Wake() {
	if os.Getppid() == k.PID {
		_, _ = unix.Kill(k.PID, unix.SIGCONT), unix.Kill(PID(), unix.SIGCONT) // a relay's death would have ended the keeper
	}
}

// Slot is a place in which the keeper holds a file open.
type Slot int

// The slots are for the job's entry in the ledger, and the socket to its notifier.
const (
	EntrySlot Slot = iota
	NotifierSlot
)

// Hold has the keeper hold a copy of the file, or nil, in place of what the slot had. So a lock on it outlasts this watcher.
func (k *Keeper) Hold(slot Slot, file *os.File) { k.tell(C.LAUNCH_HOLD, int64(slot), 0, file) }

// Held returns, once, what an earlier watcher left in the slot, or nil.
func (k *Keeper) Held(slot Slot) *os.File {
	fd := C.launch_keeper.held[slot]
	if C.launch_keeper.held[slot] = 0; fd == 0 {
		return nil
	}
	return os.NewFile(uintptr(fd), "held")
}

// Retain keeps an inherited descriptor open after the command's start, for a successor too. If private, the command doesn't get it.
func (k *Keeper) Retain(fd int, private bool) {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // one that is closed has no inode
	k.retained[fd] = stat.Ino
	var flags int64
	if private {
		flags = unix.FD_CLOEXEC
		unix.CloseOnExec(fd)
	}
	k.tell(C.LAUNCH_RETAIN, int64(fd), flags, nil)
}

// ReplaceSuccess sets the status for a command that succeeds when no watcher can run any more.
func (k *Keeper) ReplaceSuccess(code int) { C.launch_keeper.shared.success_code = C.int(code) }

// LeaveNote replaces the text that a successor will find, unless it is too long. It has one caller at a time.
func (k *Keeper) LeaveNote(text string) {
	shared := C.launch_keeper.shared
	if next := 1 - shared.note; put(shared.notes[next][:], text) {
		atomic.StoreInt32((*int32)(&shared.note), int32(next))
	}
}

// Note returns the last text that was left.
func (k *Keeper) Note() string {
	shared := C.launch_keeper.shared
	return C.GoString(&shared.notes[shared.note][0])
}

// put copies the text and a NUL, and reports whether they fit.
func put(to []C.char, text string) bool {
	return copy(unsafe.Slice((*byte)(unsafe.Pointer(&to[0])), len(to)), text+"\x00") > len(text)
}

// Lost says what became of the first watcher, or is nil if this is the first.
func (k *Keeper) Lost() error {
	status := unix.WaitStatus(C.launch_keeper.lost)
	switch {
	case C.launch_keeper.lost == C.LAUNCH_NONE_LOST:
		return nil
	case C.launch_keeper.lost == C.LAUNCH_LOST_IN_SILENCE:
		return errors.New("vramrun's watcher stopped answering")
	case status.Signal() == syscall.SIGKILL:
		return errors.New("vramrun's watcher was killed")
	case status.Signaled():
		return fmt.Errorf("vramrun's watcher crashed with %s", unix.SignalName(status.Signal()))
	default:
		return fmt.Errorf("vramrun's watcher exited with status %d", status.ExitStatus())
	}
}

// Start has the keeper run the command. Errors are of type *Error, and wrap EINTR if a signal came first.
// If no watcher can run, the keeper itself stops the command at timeLimit, unless that is 0.
//
// The keeper and we then give up every descriptor that we inherited except stderr and those
// that are retained, so that a peer sees EOF when the command closes its copy.
func (k *Keeper) Start(c Command, timeLimit, grace time.Duration) (*Process, error) {
	_, _ = unix.Setsid() // From now on, nothing that stops or kills the job's group reaches us. It fails if we have done it before.
	for waited := time.Duration(0); ; waited += shortagePause {
		_, err := c.exec(func(c Command) (int, error) {
			shared := C.launch_keeper.shared
			shared.arguments, shared.variables = C.int(len(c.Args)), C.int(len(c.Env))
			if !put(shared.words[:], strings.Join(c.words(), "\x00")) {
				return 0, syscall.E2BIG
			}
			k.tell(C.LAUNCH_START, timeLimit.Milliseconds(), grace.Milliseconds(), nil)
			return 0, k.awaitStart()
		})
		switch {
		case err == nil:
			release(slices.DeleteFunc(inheritedDescriptors(), func(fd int) bool { return fd == unix.Stderr || k.retained[fd] != 0 }))
			return k.command.Load(), nil
		case !errors.Is(err, syscall.EAGAIN):
			return nil, err
		case waited >= shortageTimeout:
			cause := because(syscall.EAGAIN, "no process can be started, as happens at the limit on them (ulimit -u)")
			return nil, &Error{Name: c.name(), Status: statusShortage, Err: cause}
		}
		time.Sleep(shortagePause)
	}
}

// Command is for a successor. It returns the command that an earlier watcher started, or nil.
func (k *Keeper) Command() *Process {
	if C.launch_keeper.command == 0 || k.awaitStart() != nil {
		return nil
	}
	return k.command.Load()
}

func (k *Keeper) awaitStart() error {
	var message C.struct_launch_message
	select {
	case message = <-k.started:
	case <-k.gone:
		if len(k.started) == 0 {
			return syscall.EINTR
		}
		message = <-k.started
	}
	if message.a < 0 {
		return syscall.Errno(-message.a)
	}
	k.command.Load().PID = int(message.a)
	k.witness.Store(int64(message.b))
	return nil
}

// IsWitness reports whether the PID is that of the keeper's own child, which tells it of signals to the group.
func (k *Keeper) IsWitness(pid int) bool { return int64(pid) == k.witness.Load() }

// release lets go of inherited descriptors. Their numbers stay taken, or the next file opened could pass for one.
func release(fds []int) {
	null, _ := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	for _, fd := range fds {
		if unix.Dup3(null, fd, unix.O_CLOEXEC) != nil {
			_ = unix.Close(fd) // no other file can be opened either
		}
	}
	_ = unix.Close(null)
}

// RestoreTerminal is called when the job has been stopped, and can't put the terminal's modes back itself.
func (k *Keeper) RestoreTerminal() { k.tell(C.LAUNCH_RESTORE, 0, 0, nil) }

// Leave has the keeper end with this status, while this program stays. It lets go of all that a caller might wait on. A log file stays its stderr.
func (k *Keeper) Leave(status Status) {
	var stat unix.Stat_t
	var fds []int
	for fd, inode := range k.retained {
		if fd != unix.Stderr && unix.Fstat(fd, &stat) == nil && stat.Ino == inode { // or it has been closed since
			fds = append(fds, fd)
		}
	}
	if unix.Fstat(unix.Stderr, &stat) == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		fds = append(fds, unix.Stderr)
	}
	release(fds)
	k.finish(status, true)
}

func (k *Keeper) finish(status Status, staying bool) {
	wait, kind := int64(status.Signal), int64(C.LAUNCH_FINISH)
	if wait == 0 {
		wait = int64(status.Code) << 8
	}
	if staying {
		kind = C.LAUNCH_LEAVE
	}
	k.left.Do(func() { k.tell(kind, wait, 0, nil) })
}
