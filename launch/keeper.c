// The keeper is the process that the user started. It forks before Go starts, and only its child, the
// watcher, becomes a Go program. The keeper is the command's parent: it reaps, passes signals on, and holds
// what must outlast a watcher. It has one thread, and needs no memory or disk once the command runs.
#define _GNU_SOURCE
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STATUS_TIME_LIMIT 124
#define STATUS_ERROR 125
// Time is counted in ticks, which leaves out any that we spent stopped.
#define TICK_MS 1000
// While we wait for a watcher, it has this many ticks to answer, or to end a run that a signal has interrupted.
#define PATIENCE 4
// A shortage of processes may delay the first watcher by this many tries.
#define FORK_TRIES 250
#define FORK_PAUSE_US 20000
// A lost watcher gets this many successors at once. One more is tried at the command's end.
#define SUCCESSORS 2

// TTIN and TTOU stop the whole group, us included.
#define OUR_SIGNALS (~(LAUNCH_BIT(SIGTTIN) | LAUNCH_BIT(SIGTTOU)))
#define HARMLESS (LAUNCH_BIT(SIGTSTP) | LAUNCH_BIT(SIGCONT) | LAUNCH_BIT(SIGWINCH) | LAUNCH_BIT(SIGURG))

struct launch_keeper launch_keeper = {.lost = LAUNCH_NONE_LOST};
static struct launch_keeper *const k = &launch_keeper;

static jmp_buf into_go;
static int signals = -1, parked_stderr;

static int watcher, line = -1, successors = SUCCESSORS, silent_ticks;
static uint64_t retained;

// The command is starting until exec_line closes, and has ended once the watcher has been told.
static int exec_line = -1, command_status = -1;
static bool ended, timed_out;
static uint64_t signals_for_command, signals_held;
static int64_t deadline, grace;

// interrupt is a signal that came before the command, and final_status the watcher's last word.
static int interrupt, interrupted_ticks, final_status = -1;

int64_t keeper_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

int keeper_own(int fd)
{
	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	close(fd);
	return moved;
}

int keeper_pair(int ends[2])
{
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	return (ends[0] = keeper_own(ends[0])) < 0 || (ends[1] = keeper_own(ends[1])) < 0 ? -1 : 0;
}

// The child dies with us, unless it runs a set-user-ID program, for which the kernel clears that setting.
int keeper_fork_bound(void)
{
	int parent = getpid(), pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
		if (getppid() != parent)
			_exit(STATUS_ERROR); // the parent died before that took hold
	}
	return pid;
}

// Writes to stderr unless that is full.
static void say(const char *text)
{
	if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0)
		(void)!write(STDERR_FILENO, text, strlen(text));
}

// Dying by the signal matters: a shell leaves its loop after Ctrl-C only if the child died by INT.
__attribute__((noreturn)) static void end_as(int status)
{
	keeper_end_witness();
	if (keeper_witness)
		waitpid(keeper_witness, NULL, 0); // a container's PID 1 may never reap it
	if (WIFSIGNALED(status))
		launch_raise(WTERMSIG(status));
	_exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

__attribute__((noreturn)) static void fail_to_start(void)
{
	say("vramrun: its watcher cannot run, as happens at the limit on processes (ulimit -u), on memory (ulimit -v) or on open files (ulimit -n)\n"
	    "vramrun: hint: raise the limit, or run less at once\n");
	_exit(STATUS_ERROR);
}

static void tell(enum launch_kind kind, int64_t a, int64_t b)
{
	send(line, &(struct launch_message){kind, a, b}, sizeof(struct launch_message), MSG_DONTWAIT | MSG_NOSIGNAL);
}

// Is called in a watcher once Go has started.
void launch_prepare_watcher(void)
{
	dup2(parked_stderr, STDERR_FILENO);
	close(parked_stderr);
	// A watcher's signals stay blocked, but Go unblocks these.
	for (const int *sig = (const int[]){SIGHUP, SIGINT, SIGQUIT, SIGTERM, 0}; *sig; sig++)
		launch_set_disposition(*sig, SIG_IGN);
	// Go would answer a crash of the driver's library with pages of its own stacks. The successor tells of it instead.
	for (const int *sig = (const int[]){SIGSEGV, SIGBUS, SIGILL, SIGABRT, 0}; *sig; sig++)
		launch_set_disposition(*sig, SIG_DFL);
}

// In the child, this goes on to start Go.
static bool start_watcher(void)
{
	int ends[2];
	if (keeper_pair(ends) < 0)
		return false;
	int pid = fork();
	if (pid == 0) {
		prctl(PR_SET_NAME, "vram-watcher", 0, 0, 0);
		close(ends[0]);
		close(signals);
		k->socket = ends[1];
		// If Go can't start, it prints pages about its own stack. The keeper says what matters.
		parked_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		close(STDERR_FILENO);
		if (k->command)
			setsid();
		longjmp(into_go, 1);
	}
	close(ends[1]);
	if (pid < 0) {
		close(ends[0]);
		return false;
	}
	watcher = pid, line = ends[0], silent_ticks = 0;
	if (k->command && exec_line < 0)
		tell(LAUNCH_STARTED, k->command, keeper_witness);
	if (ended)
		tell(LAUNCH_ENDED, command_status, signals_for_command);
	return true;
}

// Goes on without the watcher, which has ended with this status or has been killed for its silence.
static void lose_watcher(int status)
{
	close(line);
	watcher = 0, line = -1;
	if (k->lost == LAUNCH_NONE_LOST)
		k->lost = status;
	if (final_status >= 0 || interrupt)
		end_as(final_status >= 0 ? final_status : W_EXITCODE(0, interrupt));
	if (successors-- > 0 && start_watcher())
		return;
	if (!k->command)
		fail_to_start();
	if (!ended) {
		say("vramrun: unmeasured: its watcher has gone, and no other can run; the command carries on, but its memory is not checked\n");
		return;
	}
	say("vramrun: the command has ended, but with no watcher there is no report\n");
	if (timed_out)
		end_as(W_EXITCODE(STATUS_TIME_LIMIT, 0));
	end_as(command_status ? command_status : W_EXITCODE(k->shared->success_code, 0));
}

static bool command_runs(void) { return k->command && !ended; }

static void signal_command(int sig)
{
	if (k->command && command_status < 0)
		kill(k->command, sig); // refused only if it changed user, as the sender would have been
}

// These are about us: a child's change, our own failed write, our own CPU limit, and the watcher's waking us.
static bool is_about_us(int sig, int sender)
{
	if (sender && sender == watcher)
		return true;
	if (sig == SIGPIPE || sig == SIGXFSZ)
		return sender == getpid();
	return sig == SIGCHLD || (sig == SIGXCPU && !sender);
}

// The whole signal policy.
// A signal that we pass on has us as its sender, and loses any sigqueue value. One that is sent
// to each process in turn, as by systemd, looks like one to us alone, so the command can get it twice.
static void route(const struct signalfd_siginfo *signal)
{
	int sig = signal->ssi_signo, sender = signal->ssi_code <= 0 ? (int)signal->ssi_pid : 0;
	uint64_t bit = LAUNCH_BIT(sig);
	if (is_about_us(sig, sender))
		return;
	// One from the command is meant for its parent, or for its group, where it has its own copy.
	bool from_command = sender && sender == k->command;
	if (command_runs()) {
		keeper_note_signal(sig);
		bool has_copy = keeper_group_got(signal) && getpgid(k->command) == getpgrp();
		if (from_command)
			return;
		signals_for_command |= bit & ~HARMLESS;
		if (!has_copy)
			signal_command(sig);
		return;
	}
	// Without a command, a signal does what it would to one that had just started.
	if (from_command || (launch_inherited.ignored & bit))
		return;
	if (launch_inherited.blocked & bit) {
		signals_held |= bit;
	} else if (HARMLESS & bit) {
		keeper_note_signal(sig);
	} else {
		if (!k->command && !interrupt)
			interrupt = sig;
		tell(LAUNCH_INTERRUPT, sig, 0);
	}
}

static void route_signals(void)
{
	for (struct signalfd_siginfo signal; read(signals, &signal, sizeof signal) == sizeof signal;)
		route(&signal);
}

// Gives up what we inherited, except stderr, so that a peer sees EOF when the command closes its copy.
static void release_descriptors(void)
{
	for (; launch_inherited.nfds > 0; launch_inherited.nfds--) {
		int fd = launch_inherited.fds[launch_inherited.nfds - 1];
		if (fd != STDERR_FILENO && (fd >= 64 || !(retained >> fd & 1)))
			close(fd);
	}
}

// The command waits with its signals blocked until it has every one that came before the witness. Two copies merge meanwhile.
static void start_command(void)
{
	route_signals();
	prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); // where a sandbox refuses this, only orphans escape
	keeper_save_terminal();
	int pid = interrupt ? -EINTR : keeper_fork_command(&exec_line);
	if (pid < 0)
		return tell(LAUNCH_STARTED, pid, 0);
	k->command = pid;
	keeper_start_witness();
	for (int sig = 1; sig <= LAUNCH_LAST_SIGNAL; sig++)
		if (signals_held & LAUNCH_BIT(sig))
			signal_command(sig);
	route_signals();
	send(exec_line, "", 1, MSG_NOSIGNAL);
}

static void hear_of_exec(void)
{
	int error = 0;
	if (exec_line < 0 || (recv(exec_line, &error, sizeof error, MSG_DONTWAIT) < 0 && errno == EAGAIN))
		return;
	close(exec_line);
	exec_line = -1;
	tell(LAUNCH_STARTED, error ? -error : k->command, keeper_witness);
	if (!error)
		return release_descriptors();
	keeper_end_witness();
	k->command = 0, command_status = -1;
}

static void reap(void);

static void obey(struct launch_message message, int fd)
{
	switch (message.kind) {
	case LAUNCH_HOLD:
		if (k->held[message.a])
			close(k->held[message.a]);
		k->held[message.a] = fd < 0 ? 0 : fd;
		break;
	case LAUNCH_RETAIN:
		retained |= message.a < 64 ? UINT64_C(1) << message.a : 0;
		if (message.b)
			fcntl(message.a, F_SETFD, FD_CLOEXEC);
		break;
	case LAUNCH_START:
		deadline = message.a ? keeper_now() + message.a : 0, grace = message.b;
		start_command();
		break;
	case LAUNCH_SIGNAL:
		signal_command(message.a);
		break;
	case LAUNCH_PING:
		tell(LAUNCH_PONG, message.a, 0);
		break;
	case LAUNCH_RESTORE:
		reap(); // a zombie keeps its group alive
		keeper_restore_terminal();
		break;
	case LAUNCH_FORGET:
		k->command = 0, command_status = -1, ended = timed_out = false, signals_for_command = deadline = 0;
		break;
	case LAUNCH_FINISH:
		final_status = message.a;
		break;
	case LAUNCH_LEAVE:
		end_as(message.a);
	}
}

static void hear_watcher(void)
{
	while (line >= 0) {
		struct launch_message message;
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
		struct msghdr header = {.msg_iov = &(struct iovec){&message, sizeof message}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
		ssize_t size = recvmsg(line, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
		if (size < 0 && errno == ECONNRESET)
			continue; // that only says that it left our messages unread
		if (size == 0) {
			close(line);
			line = -1;
		}
		if (size <= 0)
			return;
		int fd = -1;
		if (CMSG_FIRSTHDR(&header))
			memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof fd);
		silent_ticks = 0;
		obey(message, keeper_own(fd));
	}
}

static void reap(void)
{
	for (int pid, status; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
		bool gone = WIFEXITED(status) || WIFSIGNALED(status);
		if (pid == k->command && command_status < 0) {
			command_status = gone ? status : -1;
			route_signals(); // a signal to the group that ended it has reached us by now, and is still its own
			keeper_note_status(status);
		} else if (gone && pid == keeper_witness) {
			keeper_witness = 0;
		} else if (gone && pid == watcher) {
			route_signals();
			hear_watcher();
			lose_watcher(status);
		}
	}
}

static void end_command(bool is_relay)
{
	ended = true;
	if (is_relay)
		end_as(command_status);
	tell(LAUNCH_ENDED, command_status, signals_for_command);
	keeper_end_witness();
	if (!watcher) {
		successors = 1;
		lose_watcher(k->lost);
	}
}

// A watcher that has had its last word gets one tick to go.
static bool watcher_is_overdue(void)
{
	silent_ticks++;
	if (interrupt)
		interrupted_ticks++;
	return silent_ticks > PATIENCE || interrupted_ticks >= PATIENCE || final_status >= 0;
}

// Checks on the watcher. If there is none, the time is up, and we stop the command ourselves.
static void tick(void)
{
	if (watcher && watcher_is_overdue()) {
		kill(watcher, SIGKILL);
		lose_watcher(LAUNCH_LOST_IN_SILENCE);
	} else if (watcher) {
		kill(watcher, SIGCONT);
		tell(LAUNCH_PING, 0, 0);
	} else if (!timed_out || keeper_now() >= deadline + grace) {
		signal_command(timed_out ? SIGKILL : SIGTERM);
		timed_out = true;
	}
}

// Returns the time of the next tick, or 0 for none. We tick only while something waits
// for the watcher: a signal, the command's end, its time limit or our own exit.
static int64_t plan_tick(int64_t planned, int64_t now)
{
	bool waiting = interrupt || ended || (deadline && now >= deadline) || final_status >= 0;
	if (!waiting)
		return deadline ? deadline + TICK_MS : 0;
	return planned && planned <= now + TICK_MS ? planned : now + TICK_MS;
}

__attribute__((noreturn)) static void keep(bool is_relay)
{
	for (int64_t next_tick = 0;;) {
		int64_t now = keeper_now();
		next_tick = plan_tick(next_tick, now);
		struct pollfd events[] = {{signals, POLLIN, 0}, {line, POLLIN, 0}, {exec_line, POLLIN, 0}};
		int64_t timeout = next_tick ? MIN(MAX(next_tick - now, 0), INT_MAX) : -1;
		if (poll(events, 3, timeout) < 0)
			usleep(10000); // a limit of no descriptors forbids poll
		route_signals();
		hear_watcher();
		reap();
		hear_of_exec();
		if (command_status >= 0 && !ended && exec_line < 0)
			end_command(is_relay);
		if (next_tick && keeper_now() >= next_tick) {
			next_tick = keeper_now() + TICK_MS;
			tick();
		}
		keeper_suspend_if_due(command_runs());
	}
}

// Returns only in a process that is to run Go: a watcher, or this one if its watcher declines.
void launch_split(void)
{
	if (setjmp(into_go))
		return;
	uint64_t ours = OUR_SIGNALS;
	launch_mask(SIG_BLOCK, ours);
	launch_set_disposition(SIGCHLD, SIG_DFL); // if it were ignored, statuses would be lost
	if ((signals = keeper_own(syscall(SYS_signalfd4, -1, &ours, sizeof ours, SFD_NONBLOCK | SFD_CLOEXEC))) < 0)
		fail_to_start();

	// We could not tell the job's orphans from others if we have children already, as after `server & exec vramrun …`,
	// or are a container's PID 1. So the keeper is then a fresh child, and we are its relay: a keeper with no watcher.
	if (getpid() == 1 || waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0) {
		if ((k->command = keeper_fork_bound()) < 0)
			fail_to_start();
		if (k->command) {
			keeper_start_witness();
			release_descriptors();
			keep(true);
		}
	}

	k->pid = getpid();
	k->shared = mmap(NULL, sizeof *k->shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (k->shared == MAP_FAILED)
		fail_to_start();
	for (int tries = 0; !start_watcher(); usleep(FORK_PAUSE_US))
		if (++tries == FORK_TRIES)
			fail_to_start();
	// Signals stay pending until we know whose they are.
	struct launch_message first;
	if (read(line, &first, sizeof first) != sizeof first)
		successors = 0; // Go could not start, or a signal to the group ended it
	if (!successors || first.kind == LAUNCH_HELLO)
		keep(false);
	// The watcher has declined, so we undo all this and start Go ourselves.
	munmap(k->shared, sizeof *k->shared);
	close(line);
	close(signals);
	waitpid(watcher, NULL, 0);
	launch_set_signals(launch_inherited.ignored, launch_inherited.blocked);
}
