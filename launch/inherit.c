// Records the process as it was handed to us. By the time any Go code runs,
// the runtime has replaced dispositions, unblocked signals, raised the limit
// on descriptors and opened /dev/null on a closed 0, 1 or 2.
#define _GNU_SOURCE
#include "native.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>

// How far to look for descriptors where there is no /proc to list them.
#define PROBE_LIMIT 65536

struct launch_inheritance launch_inherited;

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

__attribute__((constructor)) static void note_inheritance(void)
{
	for (int sig = 1; sig <= LAUNCH_LAST_SIGNAL; sig++)
		if (launch_is_ignored(sig))
			launch_inherited.ignored |= LAUNCH_BIT(sig);
	launch_inherited.blocked = launch_mask(SIG_BLOCK, 0);
	getrlimit(RLIMIT_NOFILE, &launch_inherited.nofile);
	note_descriptors();
}
