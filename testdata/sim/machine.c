// Follows the machine file as tests replace it.
#include "machine.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

const struct machine *machine_now(void) {
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static char source[1 << 16], parsed[sizeof source];
	static const struct machine *current;

	pthread_mutex_lock(&mutex);
	const struct machine *result = NULL;
	// The text is compared, since inode, size and time can all repeat.
	int fd = sim_open("machine", O_RDONLY);
	if (fd >= 0) {
		ssize_t size = read(fd, source, sizeof source);
		close(fd);
		if (size < 0 || size == sizeof source)
			die("the machine file is unreadable or over 64 KiB");
		source[size] = '\0';
		// An empty file is one caught halfway through being rewritten.
		if (!current || (size > 0 && !equal(source, parsed))) {
			strcpy(parsed, source);
			current = machine_parse(source);
		}
		result = current;
	}
	pthread_mutex_unlock(&mutex);
	return result;
}
