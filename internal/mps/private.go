package mps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"vramrun/internal/proc"
	"vramrun/internal/voice"
	"vramrun/launch"
)

// Not under TMPDIR or XDG_RUNTIME_DIR: those differ between a user's sessions, and go with them.
const privatePrefix = "/tmp/vramrun-mps-"

// Private returns this user's own daemon for a scope, such as a set of GPUs.
func (t Tool) Private(scope ...string) Daemon {
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%q", scope) // a hash never fails to write
	return Daemon{t, fmt.Sprintf("%s%d-%016x/pipe", privatePrefix, os.Geteuid(), hash.Sum64())}
}

// IsPrivate reports whether the daemon is one that this user's vramrun starts and quits.
func (d Daemon) IsPrivate() bool {
	return d.PipeDir == filepath.Clean(d.PipeDir) && strings.Count(d.PipeDir, "/") == 3 &&
		strings.HasPrefix(d.PipeDir, fmt.Sprint(privatePrefix, os.Geteuid(), "-"))
}

func (d Daemon) home() string { return filepath.Dir(d.PipeDir) }

// Lease keeps a private daemon running. It is a kernel lock, so a crash ends it too.
type Lease struct {
	daemon Daemon
	users  *os.File
}

// Lease starts the private daemon for these GPUs, unless it is running.
// The daemon keeps this job's cgroup and ulimits, so its other clients fail if that cgroup is emptied.
// Its server takes a little memory on each of the GPUs.
func (d Daemon) Lease(ctx context.Context, uuids []string) (*Lease, error) {
	gate, err := d.lockStartStop(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = gate.Close() }() // only a lock
	// On the directory, where it also keeps systemd-tmpfiles out.
	users, err := os.Open(d.home())
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(users.Fd()), unix.LOCK_SH|unix.LOCK_NB); err == nil {
		if err = d.Ping(ctx); errors.Is(err, ErrNoDaemon) {
			d.retry(ctx, d.locked) // one that is quitting would refuse a successor
			err = d.start(ctx, uuids)
		}
	}
	// Even a failed start is a lease, so that ending it clears up.
	return &Lease{d, users}, err
}

// lockStartStop takes the lock that lets one job at a time start or quit the daemon.
func (d Daemon) lockStartStop(ctx context.Context) (*os.File, error) {
	path := filepath.Join(d.home(), "gate")
	for deadline := time.Now().Add(3 * d.timeout); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(firstPause) {
		err := d.makeHome()
		var gate *os.File
		if err == nil {
			gate, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue // the last job has just removed the directory
		} else if err != nil {
			return nil, err
		}
		if unix.Flock(int(gate.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			held, _ := gate.Stat()
			if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
				return gate, nil
			}
		}
		_ = gate.Close() // only a lock
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, voice.WithHint(fmt.Errorf("another vramrun has not finished starting or quitting the MPS daemon in %s", d.home()), "see whether it is suspended")
}

func (d Daemon) makeHome() error {
	if err := os.Mkdir(d.home(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(d.home())
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode()&0o022 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return voice.WithHint(fmt.Errorf("%s is not a directory that only you can write, so no MPS daemon is started there", d.home()),
			"have it removed, or start a daemon yourself and set %s", PipeVariable)
	}
	return nil
}

func (d Daemon) start(ctx context.Context, uuids []string) error {
	logDir := filepath.Join(d.home(), "log")
	if err := errors.Join(os.MkdirAll(d.PipeDir, 0o700), os.MkdirAll(logDir, 0o700)); err != nil {
		return err
	}
	env := launch.Env(d.environment())
	server, err := d.findServer(env)
	if err != nil {
		return err
	}
	env = append(env.With("PATH", filepath.Dir(server)+":"+env.Get("PATH")), "CUDA_MPS_LOG_DIRECTORY="+logDir, "CUDA_VISIBLE_DEVICES="+strings.Join(uuids, ","))
	// It outlives this job, so it keeps neither our pipes nor our directory. An interruption must not leave it half started.
	const script = `cd / && exec "$0" -d </dev/null >"$1" 2>&1`
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), d.timeout)
	defer cancel()
	log := filepath.Join(logDir, "start.log")
	_, code, err := d.run(starting, []string{"/bin/sh", "-c", script, d.path, log}, env, "")
	if err == nil && code != 0 {
		err = fmt.Errorf("it exited with status %d", code)
	}
	for err == nil {
		if err = d.Ping(starting); !errors.Is(err, ErrNoDaemon) {
			break
		}
		err = nil
		time.Sleep(firstPause)
	}
	if err == nil {
		return nil
	}
	if starting.Err() != nil {
		err = errors.New("it never answered")
	}
	written, _ := os.ReadFile(log)
	if said := strings.TrimSpace(string(written)); said != "" {
		err = fmt.Errorf("%w: %s", err, voice.Clip(said, 1024))
	}
	return fmt.Errorf("`%s -d` failed: %w", Program, err)
}

// End quits the daemon if this was its last job and it has no clients left.
func (l *Lease) End(ctx context.Context) error {
	d := l.daemon
	gate, err := d.lockStartStop(ctx)
	if err != nil {
		return errors.Join(err, l.users.Close())
	}
	defer func() { _, _ = l.users.Close(), gate.Close() }() // only locks
	if unix.Flock(int(l.users.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil
	}
	clients, err := d.remainingClients(ctx)
	if err == nil && len(clients) > 0 {
		return fmt.Errorf("pid %d is still its client", clients[0].PID)
	}
	if err == nil {
		err = d.quit(ctx)
	}
	if err != nil && !errors.Is(err, ErrNoDaemon) {
		return err
	}
	// The rename frees the name in one step for a job that is arriving.
	aside := fmt.Sprint(d.home(), ".", os.Getpid())
	if err := os.Rename(d.home(), aside); err != nil {
		return err
	}
	return os.RemoveAll(aside)
}

// quit stops the daemon and waits for it to end. Until then its server holds the GPUs, and it could remove a successor's files.
func (d Daemon) quit(ctx context.Context) error {
	process := d.Setup().Process
	running := true
	d.retry(ctx, func() bool {
		// A quit that was obeyed and one that was dropped can look the same, so only the daemon's end counts.
		_, _ = d.call(ctx, "quit")
		running = d.locked() || proc.Alive(process)
		return running
	})
	if running {
		return cmp.Or(context.Cause(ctx), errors.New("it is still running after `quit`"))
	}
	return nil
}

// remainingClients gives the server a moment to notice those that have just exited.
func (d Daemon) remainingClients(ctx context.Context) (clients []Client, err error) {
	for pause := firstPause; ; pause *= 2 {
		if clients, err = d.Clients(ctx); len(clients) == 0 || pause > time.Second/2 {
			return clients, err
		}
		time.Sleep(pause)
	}
}
