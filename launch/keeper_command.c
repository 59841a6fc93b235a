// Turns a child of the keeper into the command.
#define _GNU_SOURCE
#include "keeper.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

// Returns only on failure.
static void execute(struct launch_shared *shared)
{
	char **argv = calloc(shared->arguments + 1, sizeof *argv), **envp = calloc(shared->variables + 1, sizeof *envp);
	if (!argv || !envp)
		return;
	char *path = shared->words, *word = path;
	for (int i = 0; i < shared->arguments; i++)
		argv[i] = word += strlen(word) + 1;
	for (int i = 0; i < shared->variables; i++)
		envp[i] = word += strlen(word) + 1;
	launch_set_signals(launch_inherited.ignored, launch_inherited.blocked);
	execve(path, argv, envp);
}

int keeper_fork_command(int *line)
{
	int ends[2];
	if (keeper_pair(ends) < 0)
		return -errno;
	int pid = keeper_fork_bound(), error = errno;
	if (pid == 0) {
		if (read(ends[1], &error, 1) == 1)
			execute(launch_keeper.shared);
		error = errno;
		send(ends[1], &error, sizeof error, MSG_NOSIGNAL);
		_exit(126);
	}
	close(ends[1]);
	if (pid < 0) {
		close(ends[0]);
		return -error;
	}
	*line = ends[0];
	return pid;
}
