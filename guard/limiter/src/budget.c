#include "budget.h"
#include "clock.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// A rival's claim is decided in nanoseconds unless it is stopped. After this long it counts as granted.
#define RIVAL_TIMEOUT (250 * MILLISECOND)

void raise_to(word *w, int64_t value) {
	for (int64_t seen = *w; seen < value && !atomic_compare_exchange_weak(w, &seen, value);)
		;
}

static void lower_to(word *w, int64_t value) {
	for (int64_t seen = *w; seen > value && !atomic_compare_exchange_weak(w, &seen, value);)
		;
}

static struct flock slot_lock(int slot) {
	return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

static int open_counters(const char *path) {
	int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
	if (fd >= 0 && fd <= STDERR_FILENO) { // A program without stdio must not print into them.
		int high = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		close(fd);
		fd = high;
	}
	return fd;
}

// The mapping has a descriptor of its own, or it would keep the slot's lock alive.
static struct counters *map_counters(const char *path) {
	int fd = open_counters(path);
	if (fd < 0)
		return NULL;
	struct counters *counters = MAP_FAILED;
	if (lseek(fd, 0, SEEK_END) == sizeof *counters)
		counters = mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (counters == MAP_FAILED)
		return NULL;
	if (counters->magic == COUNTERS_MAGIC)
		return counters;
	munmap(counters, sizeof *counters);
	return NULL;
}

static void occupy(struct budget *b, int slot) {
	struct counters *counters = b->counters;
	counters->owners[slot] = 0;
	for (struct gpu *gpu = counters->gpus; gpu < counters->gpus + MAX_GPUS && gpu->key; gpu++)
		gpu->usage[slot].pending = gpu->usage[slot].held = gpu->usage[slot].firm = 0;
	raise_to(&counters->slot_count, slot + 1);
	b->slot = slot;
	counters->owners[slot] = b->ticket = ++counters->tickets;
}

// The lock goes with the last copy of the descriptor, just as the driver's memory does: at exit
// or exec, unless a forked worker still has it.
bool budget_join(struct budget *b, const char *path) {
	if (!(b->counters = map_counters(path)))
		return false;
	b->fd = open_counters(path);
	for (int slot = 0; b->fd >= 0 && slot < MAX_SLOTS; slot++) {
		struct flock lock = slot_lock(slot);
		if (fcntl(b->fd, F_OFD_SETLK, &lock) == 0) {
			occupy(b, slot);
			return true;
		}
	}
	if (b->fd >= 0)
		close(b->fd);
	munmap(b->counters, sizeof *b->counters);
	return false;
}

// A program that closes the descriptor loses its slot, and is then left to polling.
static bool has_slot(const struct budget *b) { return b->counters->owners[b->slot] == b->ticket; }

static int64_t key_of(const int64_t uuid[2]) {
	uint64_t hash = UINT64_C(14695981039346656037); // FNV-1a.
	for (int i = 0; i < 16; i++)
		hash = (hash ^ ((const unsigned char *)uuid)[i]) * UINT64_C(1099511628211);
	return hash ? hash : 1;
}

struct gpu *budget_gpu(const struct budget *b, const int64_t uuid[2]) {
	int64_t key = key_of(uuid);
	for (struct gpu *gpu = b->counters->gpus; gpu < b->counters->gpus + MAX_GPUS; gpu++) {
		int64_t seen = 0;
		if (atomic_compare_exchange_strong(&gpu->key, &seen, key) || seen == key) {
			gpu->uuid[0] = uuid[0];
			gpu->uuid[1] = uuid[1];
			return budget_limit(b, gpu) > 0 ? gpu : NULL;
		}
	}
	return NULL;
}

int64_t budget_limit(const struct budget *b, const struct gpu *gpu) {
	return gpu->limit ? gpu->limit : b->counters->other_limit;
}

struct high_water *budget_high_water(const struct budget *b, const struct gpu *gpu) {
	return &b->counters->high_water[gpu - b->counters->gpus];
}

struct total budget_total(const struct budget *b, const struct gpu *gpu) {
	struct total total = {0};
	for (int64_t slot = 0, count = b->counters->slot_count; slot < count && slot < MAX_SLOTS; slot++) {
		if (b->counters->owners[slot]) {
			total.pending += gpu->usage[slot].pending; // First, or bytes on their way to held could be missed.
			total.held += gpu->usage[slot].held;
			total.firm += gpu->usage[slot].firm;
		}
	}
	return total;
}

int64_t budget_used(const struct budget *b, const struct gpu *gpu) { return budget_total(b, gpu).held + gpu->unseen; }

static bool unlocked(const struct budget *b, int slot) {
	struct flock lock = slot_lock(slot);
	return fcntl(b->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void budget_reap(const struct budget *b) {
	int64_t magic;
	// The number may be another file's by now, in which every slot would look dead.
	if (pread(b->fd, &magic, sizeof magic, 0) != sizeof magic || magic != COUNTERS_MAGIC)
		return;
	for (int slot = 0; slot < b->counters->slot_count && slot < MAX_SLOTS; slot++) {
		int64_t ticket = b->counters->owners[slot];
		if (ticket && slot != b->slot && unlocked(b, slot))
			atomic_compare_exchange_strong(&b->counters->owners[slot], &ticket, 0);
	}
}

// The claim is on show before it wins, so whoever sees the new generation sees the bytes too.
static bool win(struct gpu *gpu, struct usage *mine, int64_t generation, int64_t bytes) {
	mine->pending += bytes;
	bool won = atomic_compare_exchange_strong(&gpu->generation, &generation, generation + 1);
	if (won)
		mine->held += bytes;
	mine->pending -= bytes;
	return won;
}

bool budget_claim(const struct budget *b, struct gpu *gpu, int64_t bytes, int64_t *used) {
	int64_t limit = budget_limit(b, gpu), deadline = 0;
	while (has_slot(b)) {
		int64_t generation = gpu->generation, unseen = gpu->unseen;
		struct total total = budget_total(b, gpu);
		*used = total.held + unseen;
		if (*used + total.pending + bytes <= limit) {
			if (!win(gpu, &gpu->usage[b->slot], generation, bytes))
				continue;
			raise_to(&gpu->peak, total.held + total.pending + bytes);
			break;
		}
		if (!deadline) { // What is in the way may be gone.
			budget_reap(b);
			deadline = now() + RIVAL_TIMEOUT;
		} else if (now() > deadline) {
			return false;
		} else if (*used + bytes <= limit) {
			nap(MILLISECOND / 20);
			budget_reap(b);
		} else if (gpu->generation == generation) { // Otherwise the sum may be of figures that never coexisted.
			return false;
		}
	}
	return true;
}

void budget_add_held(const struct budget *b, struct gpu *gpu, int64_t bytes) {
	if (!has_slot(b))
		return;
	gpu->usage[b->slot].held += bytes;
	if (bytes > 0) {
		gpu->generation++;
		raise_to(&gpu->peak, budget_total(b, gpu).held);
	}
}

void budget_add_firm(const struct budget *b, struct gpu *gpu, int64_t bytes) {
	if (!has_slot(b))
		return;
	gpu->usage[b->slot].firm += bytes;
	if (bytes < 0)
		lower_to(&gpu->trough, budget_total(b, gpu).firm);
}

int64_t budget_request_sample(const struct budget *b) {
	int64_t number = b->counters->samples + 1;
	raise_to(&b->counters->wanted, number);
	syscall(SYS_futex, &b->counters->wanted, FUTEX_WAKE, 1, NULL, NULL, 0);
	return number;
}

// An answer has nothing to say of a GPU on which the job is not listed.
bool budget_sampled(const struct budget *b, const struct gpu *gpu, int64_t number) {
	return gpu->reconciled >= number || b->counters->answered >= number;
}

bool budget_await_sample(const struct budget *b, const struct gpu *gpu, int64_t number) {
	for (int64_t start = now(); !budget_sampled(b, gpu, number); nap(MILLISECOND))
		if (now() - start >= b->counters->timeout || unlocked(b, MAX_SLOTS)) // That byte is vramrun's.
			return false;
	return true;
}
