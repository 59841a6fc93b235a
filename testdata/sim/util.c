#include "util.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void die(const char *format, ...) {
	char message[512];
	va_list args;
	va_start(args, format);
	vsnprintf(message, sizeof message, format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "vramsim: %s\n", message);
	_exit(99); // Not abort(): Go would bury the message under every goroutine's stack.
}

bool equal(const char *a, const char *b) { return strcmp(a, b) == 0; }

int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_REALTIME, &t);
	return t.tv_sec * SECOND + t.tv_nsec / 1000;
}

void nap(int64_t duration) {
	struct timespec t = {duration / SECOND, duration % SECOND * 1000};
	nanosleep(&t, NULL);
}

bool parse_number(const char *text, int64_t *number) {
	char *end;
	*number = strtoll(text, &end, 10);
	return end != text && !*end;
}

// scale reads a non-negative decimal followed by one of the units.
static bool scale(const char *text, const char *const *units, const double *factors, uint64_t *out) {
	char *unit;
	double value = strtod(text, &unit);
	for (; unit != text && *units; units++, factors++) {
		double scaled = value * *factors;
		if (equal(unit, *units) && scaled >= 0 && scaled < 1e18) {
			*out = scaled + 0.5;
			return true;
		}
	}
	return false;
}

bool parse_size(const char *text, uint64_t *bytes) {
	static const char *const units[] = {"", "K", "M", "G", "T", NULL};
	static const double factors[] = {1, 1024, MiB, GiB, 1024 * GiB};
	return scale(text, units, factors, bytes);
}

bool parse_duration(const char *text, int64_t *duration) {
	static const char *const units[] = {"", "ms", "s", "m", "h", NULL};
	static const double factors[] = {SECOND, MILLISECOND, SECOND, 60 * SECOND, 3600 * SECOND};
	return scale(text, units, factors, (uint64_t *)duration);
}

static bool sim_path(char path[PATH_MAX], const char *name) {
	const char *dir = getenv("VRAMSIM_DIR");
	return dir && *dir && snprintf(path, PATH_MAX, "%s/%s", dir, name) < PATH_MAX;
}

bool sim_gone(void) {
	char path[PATH_MAX];
	return sim_path(path, ".") && access(path, F_OK) != 0;
}

int sim_open(const char *name, int flags) {
	char path[PATH_MAX];
	if (!sim_path(path, name))
		return -1;
	int fd = open(path, flags | O_CLOEXEC);
	if (fd >= 0 && fd <= STDERR_FILENO) { // A program started without stdio must not print into the state.
		int high = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		close(fd);
		fd = high;
	}
	return fd;
}

// Files and directories appear complete, so no other user meets one that the umask still hides.
int sim_create(const char *name, int flags, size_t size) {
	char path[PATH_MAX], draft[PATH_MAX];
	int fd = sim_open(name, O_RDWR | flags);
	if (fd >= 0 || !sim_path(path, name) || !sim_path(draft, ".new-XXXXXX"))
		return fd;
	if ((fd = mkostemp(draft, O_CLOEXEC)) < 0)
		return -1;
	bool made = fchmod(fd, 0666) == 0 && ftruncate(fd, size) == 0 && (link(draft, path) == 0 || errno == EEXIST);
	unlink(draft);
	close(fd);
	return made ? sim_open(name, O_RDWR | flags) : -1;
}

void sim_mkdir(const char *name) {
	char path[PATH_MAX], draft[PATH_MAX];
	if (!sim_path(path, name) || access(path, F_OK) == 0 || !sim_path(draft, ".new-XXXXXX") || !mkdtemp(draft))
		return;
	if (chmod(draft, 0777) != 0 || renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) != 0)
		rmdir(draft);
}

void sim_log(const char *name, bool create, const char *format, ...) {
	int fd = create ? sim_create(name, O_APPEND, 0) : sim_open(name, O_WRONLY | O_APPEND);
	if (fd < 0)
		return;
	va_list args;
	va_start(args, format);
	vdprintf(fd, format, args);
	va_end(args);
	close(fd);
}
