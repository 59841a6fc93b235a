// Turns a child of the keeper into the command.
#define _GNU_SOURCE
#include "keeper.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

// The file has the number of arguments, the path, the arguments and the environment, each ending in a NUL. It returns only on failure.
static void execute(int words)
{
	size_t size = lseek(words, 0, SEEK_END), count = 0;
	char *text = mmap(NULL, size, PROT_READ, MAP_PRIVATE, words, 0);
	if (text == MAP_FAILED)
		return;
	for (size_t at = 0; at < size; at++)
		count += text[at] == '\0';
	char **vector = calloc(count + 1, sizeof *vector);
	if (!vector)
		return;
	size_t end_of_arguments = 1 + atoi(text), next = 0;
	for (char *word = text + strlen(text) + 1; word < text + size; word += strlen(word) + 1) {
		next += next == end_of_arguments;
		vector[next++] = word;
	}
	launch_set_signals(launch_inherited.ignored, launch_inherited.blocked);
	execve(vector[0], vector + 1, vector + end_of_arguments + 1);
}

int keeper_fork_command(int words, int *line)
{
	int ends[2];
	if (keeper_pair(ends) < 0)
		return -errno;
	int pid = keeper_fork_bound(), error = errno;
	if (pid == 0) {
		if (read(ends[1], &error, 1) == 1)
			execute(words);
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
