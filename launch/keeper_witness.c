// Tells a signal to our process group from one to our PID. They look the same to us, yet the command
// has its own copy of the first. So an idle process, the witness, stays in the group with its
// signals blocked. The kernel signals a group's newest members first, so its copy comes before ours.
#define _GNU_SOURCE
#include "keeper.h"

#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// A witness that takes longer has been stopped by an outsider.
#define ANSWER_MS 2000

int keeper_witness;
static int line = -1;
static bool failed;

// Answers each signal's number with its sender, or -1 if it has none pending.
__attribute__((noreturn)) static void be_witness(void)
{
	// A signal by name, as from pkill or pidof, must not find us: it would be taken for the group's, and lost.
	prctl(PR_SET_NAME, "group-witness", 0, 0, 0);
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	memset(launch_inherited.words, 0, launch_inherited.words_size);
	launch_mask(SIG_SETMASK, ~UINT64_C(0));
	launch_close_from(1);
	for (int sig; read(0, &sig, sizeof sig) == sizeof sig;) {
		siginfo_t info;
		uint64_t set = LAUNCH_BIT(sig);
		int sender = syscall(SYS_rt_sigtimedwait, &set, &info, &(struct timespec){0}, sizeof set) == sig ? info.si_pid : -1;
		send(0, &sender, sizeof sender, 0);
	}
	_exit(0);
}

void keeper_start_witness(void)
{
	int ends[2];
	if ((failed = keeper_pair(ends) < 0))
		return;
	int pid = fork();
	if (pid == 0) {
		dup2(ends[1], 0);
		be_witness();
	}
	close(ends[1]);
	line = ends[0];
	failed = pid < 0;
	keeper_witness = failed ? 0 : pid;
}

// The witness is ours to signal until it has been reaped, which sets keeper_witness to 0.
void keeper_end_witness(void)
{
	if (keeper_witness)
		kill(keeper_witness, SIGKILL);
	close(line);
	line = -1;
}

bool keeper_group_got(const struct signalfd_siginfo *signal)
{
	int sig = signal->ssi_signo, sender;
	// STOP to the group stops the witness too. If the group has had CONT, this one merges with that.
	if (sig == SIGCONT && keeper_witness)
		kill(keeper_witness, SIGCONT);
	failed = failed || send(line, &sig, sizeof sig, MSG_NOSIGNAL) < 0 || poll(&(struct pollfd){line, POLLIN, 0}, 1, ANSWER_MS) < 1 ||
	         read(line, &sender, sizeof sender) != sizeof sender;
	if (!failed)
		return sender == (int)signal->ssi_pid;
	// That leaves the signals that a terminal sends to its whole group. A hangup may reach only the session's leader.
	return signal->ssi_code == SI_KERNEL && (sig == SIGINT || sig == SIGQUIT || sig == SIGTSTP || sig == SIGWINCH);
}
