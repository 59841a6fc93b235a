// Records the process as it was handed to us, and puts that state back. By the time any
// Go code runs, the runtime has replaced dispositions, unblocked signals, raised the limit
// on descriptors and opened /dev/null on a closed 0, 1 or 2.
#define _GNU_SOURCE
#include "native.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// How far to look for descriptors where there is no /proc to list them.
#define PROBE_LIMIT 65536

// The kernel's own struct sigaction. Only the handler is ever set or read.
struct raw_action {
	void (*handler)(int);
	uint64_t rest[3];
};

struct launch_inheritance launch_inherited;

// Only vramrun itself defines this. A test that imports the package must stay one process.
extern int launch_wants_keeper __attribute__((weak));

void launch_set_disposition(int sig, void (*disposition)(int))
{
	struct raw_action action = {.handler = disposition};
	syscall(SYS_rt_sigaction, sig, &action, NULL, sizeof(uint64_t));
}

static int is_ignored(int sig)
{
	struct raw_action action = {.handler = SIG_DFL};
	syscall(SYS_rt_sigaction, sig, NULL, &action, sizeof(uint64_t));
	return action.handler == SIG_IGN;
}

// Changes the calling thread's mask and returns the old one.
uint64_t launch_mask(int how, uint64_t set)
{
	uint64_t old = 0;
	syscall(SYS_rt_sigprocmask, how, &set, &old, sizeof set);
	return old;
}

// Setting a disposition can discard a pending signal, so one that is right already is left.
void launch_set_signals(uint64_t ignored, uint64_t blocked)
{
	for (int sig = 1; sig <= LAUNCH_LAST_SIGNAL; sig++) {
		struct raw_action now = {0}, wanted = {.handler = ignored & LAUNCH_BIT(sig) ? SIG_IGN : SIG_DFL};
		syscall(SYS_rt_sigaction, sig, NULL, &now, sizeof(uint64_t));
		if (now.handler != wanted.handler)
			launch_set_disposition(sig, wanted.handler);
	}
	launch_mask(SIG_SETMASK, blocked);
}

// Dies by sig. It returns in PID 1, which the kernel shields.
void launch_raise(int sig)
{
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0); // our core would overwrite the command's
	launch_set_disposition(sig, SIG_DFL);
	launch_mask(SIG_UNBLOCK, LAUNCH_BIT(sig));
	syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), sig);
}

static void note_descriptor(int fd)
{
	struct launch_inheritance *in = &launch_inherited;
	int flags = fcntl(fd, F_GETFD);
	// One that closes on exec can't have come through ours.
	if (flags < 0 || (flags & FD_CLOEXEC))
		return;
	int *grown = realloc(in->fds, (in->nfds + 1) * sizeof *grown);
	if (!grown)
		return;
	in->fds = grown;
	in->fds[in->nfds++] = fd;
}

static void note_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	if (!dir) {
		for (int fd = 0; fd < PROBE_LIMIT; fd++)
			note_descriptor(fd);
		return;
	}
	for (struct dirent *entry; (entry = readdir(dir));)
		if (entry->d_name[0] != '.')
			note_descriptor(atoi(entry->d_name));
	closedir(dir);
}

// Every user can read a command line, where a shell shows no assignment. So the program gets a copy of each NAME=VALUE, and ps gets stars.
static void hide_values(char **argv)
{
	for (char *copy; *argv; argv++) {
		char *sign = *argv + strspn(*argv, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");
		if (*sign == '=' && (copy = strdup(*argv))) {
			memset(sign + 1, '*', strlen(sign + 1));
			*argv = copy;
		}
	}
}

__attribute__((constructor)) static void note_inheritance(int argc, char **argv)
{
	for (int sig = 1; sig <= LAUNCH_LAST_SIGNAL; sig++)
		if (is_ignored(sig))
			launch_inherited.ignored |= LAUNCH_BIT(sig);
	launch_inherited.blocked = launch_mask(SIG_BLOCK, 0);
	getrlimit(RLIMIT_NOFILE, &launch_inherited.nofile);
	note_descriptors();
	launch_keeper.top = getpid();
	if (&launch_wants_keeper && argc > 0) {
		launch_inherited.words = argv[0];
		launch_inherited.words_size = strchr(argv[argc - 1], '\0') - argv[0];
		hide_values(argv);
		launch_split();
	}
}
