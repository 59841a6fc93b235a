// probe shows a process from the inside, for launch's tests. It is C because
// shells and the Go runtime change what they inherit before it can be seen.
//
//   probe with [SETTING]... -- COMMAND...   exec COMMAND with default signals, then:
//         ignore=SIG block=SIG pending=SIG close=FD nofile=N
//   probe state      print ignored and blocked signals, the descriptor limit, descriptors
//   probe name       print argv[0]
//   probe die SIG    die by the signal
//   probe signals    print "ready PID", then the number of each signal received.
//                    TSTP stops it. Each line of stdin is an order:
//                      g  leave the process group     i  send INT to the group
//                      z  stop by TSTP, alone         h  stop by STOP on a TSTP from now on
//                      n  don't stop on a TSTP        q  exit
//                    and each order but z and q is answered with "ok".
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LAST_SIGNAL 64
#define LAST_FD 1023

static void mask_one(int how, int sig)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, sig);
	sigprocmask(how, &set, NULL);
}

static void reset_signals(void)
{
	// Raw, because posix_spawn leaves libc's own two signals ignored.
	static const uint64_t default_action[4];
	for (int sig = 1; sig <= LAST_SIGNAL; sig++)
		syscall(SYS_rt_sigaction, sig, default_action, NULL, sizeof(uint64_t));
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static int with(char **args)
{
	reset_signals();
	for (int n; *args && strcmp(*args, "--") != 0; args++) {
		if (sscanf(*args, "ignore=%d", &n) == 1) {
			signal(n, SIG_IGN);
		} else if (sscanf(*args, "block=%d", &n) == 1) {
			mask_one(SIG_BLOCK, n);
		} else if (sscanf(*args, "pending=%d", &n) == 1) {
			kill(getpid(), n);
		} else if (sscanf(*args, "close=%d", &n) == 1) {
			close(n);
		} else if (sscanf(*args, "nofile=%d", &n) == 1) {
			struct rlimit limit;
			getrlimit(RLIMIT_NOFILE, &limit);
			limit.rlim_cur = n;
			setrlimit(RLIMIT_NOFILE, &limit);
		} else {
			return 2;
		}
	}
	if (!*args || !args[1])
		return 2;
	execvp(args[1], args + 1);
	perror(args[1]);
	return 127;
}

// Writes to descriptor 9 if it is open, so that 0, 1 and 2 can all be closed.
static int state(void)
{
	int out = fcntl(9, F_GETFD) < 0 ? 1 : 9;
	struct sigaction action;
	sigset_t blocked;
	struct rlimit limit;

	dprintf(out, "ignored:");
	for (int sig = 1; sig <= LAST_SIGNAL; sig++)
		if (sigaction(sig, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			dprintf(out, " %d", sig);
	dprintf(out, "\nblocked:");
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	for (int sig = 1; sig <= LAST_SIGNAL; sig++)
		if (sigismember(&blocked, sig) == 1)
			dprintf(out, " %d", sig);
	getrlimit(RLIMIT_NOFILE, &limit);
	dprintf(out, "\nnofile: %llu\nfds:", (unsigned long long)limit.rlim_cur);
	for (int fd = 0; fd <= LAST_FD; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			dprintf(out, " %d", fd);
	dprintf(out, "\n");
	return 0;
}

static int die(int sig)
{
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	reset_signals();
	kill(getpid(), sig);
	return 2;
}

static void stop_by(int sig)
{
	raise(sig);
	mask_one(SIG_UNBLOCK, SIGTSTP);
	mask_one(SIG_BLOCK, SIGTSTP);
}

static int signals(void)
{
	sigset_t all;
	sigfillset(&all);
	sigdelset(&all, SIGTTIN);
	sigprocmask(SIG_BLOCK, &all, NULL);
	struct pollfd sources[] = {{signalfd(-1, &all, 0), POLLIN, 0}, {0, POLLIN, 0}};
	int on_tstp = SIGTSTP;

	dprintf(1, "ready %d\n", getpid());
	for (;;) {
		struct signalfd_siginfo info;
		char order[2]; // a letter and its newline
		if (poll(sources, 2, -1) < 0)
			continue;
		if (sources[0].revents) {
			if (read(sources[0].fd, &info, sizeof info) != sizeof info)
				return 2;
			dprintf(1, "signal %u\n", info.ssi_signo);
			if (info.ssi_signo == SIGTSTP && on_tstp)
				stop_by(on_tstp);
			continue;
		}
		if (read(0, order, sizeof order) <= 0 || order[0] == 'q')
			return 0;
		switch (order[0]) {
		case 'g': setpgid(0, 0); break;
		case 'i': killpg(getpgrp(), SIGINT); break;
		case 'h': on_tstp = SIGSTOP; break;
		case 'n': on_tstp = 0; break;
		case 'z': stop_by(SIGTSTP); continue;
		default: continue;
		}
		dprintf(1, "ok\n");
	}
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	if (strcmp(mode, "with") == 0)
		return with(argv + 2);
	if (strcmp(mode, "state") == 0)
		return state();
	if (strcmp(mode, "name") == 0)
		return puts(argv[0]) < 0;
	if (strcmp(mode, "die") == 0 && argc == 3)
		return die(atoi(argv[2]));
	if (strcmp(mode, "signals") == 0)
		return signals();
	fputs("probe: unknown mode; see the top of probe.c\n", stderr);
	return 2;
}
