// Starts vramrun's own children. Go's fork can pass on an ignored signal only by ignoring
// it in the parent too, which loses signals and, for CHLD, exit statuses; and it
// passes on whatever a library's thread has just opened without close-on-exec.
#define _GNU_SOURCE
#include "native.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// Without close_range, this many descriptors are closed. Our own take the lowest free numbers.
#define CLOSE_LIMIT 4096

struct child {
	const char *path;
	char **argv, **envp;
	bool detached;
	int *fds, nfds; // to become its descriptors from 0 up
	pid_t parent;
	volatile int error; // written by the child, which shares our memory
};

void launch_close_from(unsigned first)
{
#ifdef SYS_close_range
	if (syscall(SYS_close_range, first, ~0U, 0) == 0)
		return;
#endif
	for (unsigned fd = first; fd < first + CLOSE_LIMIT; fd++)
		close(fd);
}

// Copies first, since a source may have a number that another is to get.
static int take_descriptors(int *fds, int count)
{
	for (int i = 0; i < count; i++)
		if ((fds[i] = fcntl(fds[i], F_DUPFD, count)) < 0)
			return -1;
	for (int i = 0; i < count; i++)
		if (dup2(fds[i], i) < 0)
			return -1;
	launch_close_from(count);
	return 0;
}

// Runs between vfork and exec, so it only makes system calls.
__attribute__((noinline, noreturn)) static void become(struct child *c)
{
	const struct launch_inheritance *in = &launch_inherited;

	if (!c->detached) {
		prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
		if (getppid() != c->parent)
			_exit(126); // the parent died before that took hold
	}
	if (setsid() >= 0 && take_descriptors(c->fds, c->nfds) == 0) {
		launch_set_signals(c->detached ? in->ignored : 0, c->detached ? in->blocked : 0);
		setrlimit(RLIMIT_NOFILE, &in->nofile);
		execve(c->path, c->argv, c->envp);
	}
	c->error = errno;
	_exit(126);
}

int launch_spawn(const char *path, char **argv, char **envp, bool detached, int *fds, int nfds)
{
	struct child c = {.path = path, .argv = argv, .envp = envp, .detached = detached, .fds = fds, .nfds = nfds, .parent = getpid()};
	// None of our handlers may run in the child.
	uint64_t mask = launch_mask(SIG_SETMASK, ~UINT64_C(0));
	pid_t pid = vfork();
	if (pid == 0)
		become(&c);
	if (pid < 0)
		c.error = errno;
	else if (c.error)
		waitpid(pid, NULL, 0);
	launch_mask(SIG_SETMASK, mask);
	return c.error ? -c.error : pid;
}
