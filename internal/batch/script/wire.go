package script

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"vramrun/internal/batch/journal"
	"vramrun/launch"
)

// Flag is the first argument of a client. Both sides are the same program, so nothing that they say is a public format.
const Flag = "--script-hook"

// The variables that the hooks and the clients share. No job sees them.
const (
	programVariable = "__vr_exe"
	socketVariable  = "__vr_socket"
	bashVariable    = "__vr_bash"
	stackVariable   = "__vr_in"
	trapVariable    = "__vr_trapped"
)

func withoutHooks(env launch.Env) launch.Env {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(strings.TrimPrefix(entry, "BASH_FUNC_"), "__vr_") })
}

// wire carries JSON, with each string quoted once more, since JSON would spoil what is not UTF-8.
type wire struct {
	encoder *json.Encoder
	decoder *json.Decoder
}

func newWire(conn net.Conn) *wire { return &wire{json.NewEncoder(conn), json.NewDecoder(conn)} }

// send may reach a side that has gone, which the next receive finds out.
func (w *wire) send(message any) {
	copied := reflect.New(reflect.TypeOf(message)).Elem()
	copied.Set(reflect.ValueOf(message))
	mapStrings(copied, strconv.Quote)
	_ = w.encoder.Encode(copied.Interface())
}

func (w *wire) receive(message any) bool {
	err := w.decoder.Decode(message)
	mapStrings(reflect.ValueOf(message).Elem(), func(quoted string) string {
		text, _ := strconv.Unquote(quoted) // send has quoted it
		return text
	})
	return err == nil
}

// mapStrings copies each slice first, since that may be shared.
func mapStrings(value reflect.Value, change func(string) string) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(change(value.String()))
	case reflect.Struct:
		for i := range value.NumField() {
			mapStrings(value.Field(i), change)
		}
	case reflect.Slice:
		value.Set(reflect.AppendSlice(reflect.Zero(value.Type()), value))
		fallthrough
	case reflect.Array:
		for i := range value.Len() {
			mapStrings(value.Index(i), change)
		}
	}
}

type request struct {
	// Words begin with what is asked.
	Words   []string
	Dir     string
	Env     launch.Env
	Streams [3]stream
	// Stage is the program's place in its pipeline.
	Stage int
	// Text is code to rewrite, from the file with this Name.
	Name, Text string
	// These are for a job: the shell code that gives it the client's umask, limits and streams, and why it can't start.
	Setup, Fault string
	Status       int
	// Once is set if its input can't be read again.
	Once   bool
	Signal syscall.Signal
}

type reply struct {
	// Stop ends the shell, Code is for it to run, and Replay comes before that.
	Stop   bool
	Code   string
	Replay []journal.Output
	// Unreadable is set for a script that can only run whole, as a job.
	Unreadable bool

	// The rest is for a program. Files begins the names of its own, and Routes are for its stdout and stderr.
	Files  string
	Routes [2]route
	// Unit is set if the client must end that itself.
	Unit                               string
	Preview, Captured, Remote, Limited bool
	Input, Finite                      bool
	// Appends is set if a tee must keep what an earlier run has written.
	Appends bool
	// Redo is set if the program must replace what it made in an earlier run.
	Redo bool
	// Status is how its job has ended.
	Status int
}

// route is where a job's output goes.
type route int

const (
	toLog route = iota
	// A job opens its file itself, and empties it if the script has.
	toFile
	toEmptyFile
	// toSpool is a file of the batch's, from which the client copies. toKept also stays, to be replayed, and is for any program.
	toSpool
	toKept
)

// stream is an open file.
type stream struct {
	Device, Inode uint64
	Mode          os.FileMode
	// Path is "" unless opening it gives this file.
	Path string
}

func streamOf(file *os.File) (s stream) {
	info, err := file.Stat()
	if err != nil {
		return s
	}
	stat := info.Sys().(*syscall.Stat_t)
	s = stream{Device: stat.Dev, Inode: stat.Ino, Mode: info.Mode().Type()}
	path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())) // a pipe's is no path
	if named, err := os.Stat(path); err == nil && os.SameFile(info, named) && (s.Mode.IsRegular() || path == os.DevNull) {
		s.Path = path
	}
	return s
}

func (s stream) is(other stream) bool { return s.Device == other.Device && s.Inode == other.Inode }

// isOwn reports whether the other end is this user's.
func isOwn(conn *net.UnixConn) (own bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // own stays false
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			own = err == nil && int(peer.Uid) == os.Geteuid()
		})
	}
	return own
}
