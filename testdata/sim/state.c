#include "state.h"
#include "mps.h"
#include "nvml.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define BUSY_TIME (250 * MILLISECOND)

struct slot {
	// 0 when free; negative, and never repeated, while alive; then the time its end was noticed.
	_Atomic int64_t life;
	_Atomic uint32_t pid, pid_namespace, contexts, server;
	// Its PID in other namespaces (namespace << 32 | pid), kept for when it is dead.
	_Atomic uint64_t aliases[4];
	struct {
		_Atomic bool context;
		_Atomic uint64_t bytes, unlisted, overhead; // `unlisted` is a part of `bytes`, and `overhead` is not.
		_Atomic int64_t busy_until;
	} on[MAX_DEVICES];
};

static struct {
	_Atomic int64_t changes; // Bumped before anything is taken, so readers can tell a torn sum.
	_Atomic int slot_count;
	struct {
		_Atomic uint64_t used;
		_Atomic int contexts;
	} high_water[MAX_DEVICES];
	struct slot slots[MAX_SLOTS];
	// Accounting mode's circular buffer.
	_Atomic int64_t record_count;
	struct stored_record {
		_Atomic int device, slot;
		_Atomic uint32_t pid, pid_namespace;
		_Atomic int64_t life, started;
		_Atomic uint64_t most_bytes;
	} records[MAX_RECORDS];
} *shared;

static struct slot *mine;
static struct own_context {
	bool open;
	uint64_t bytes;
} own_contexts[MAX_DEVICES];
static int64_t own_records[MAX_DEVICES]; // From 1.
static uint64_t most_before[MAX_DEVICES]; // The most that was listed before the latest allocation, which may yet be unlisted.
// Each process has a classic lock on its byte of this file, because F_GETLK
// translates the owner's PID to the asker's namespace. Any close would drop it.
static int pids_fd = -1;

static void map_state(void) {
	sim_mkdir("dev");
	pids_fd = sim_create("pids", 0, 0);
	int fd = sim_create("state", 0, sizeof *shared);
	if (fd < 0 || pids_fd < 0) {
		if (!sim_gone())
			die("cannot create the state in $VRAMSIM_DIR: %m");
		return;
	}
	void *memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		die("cannot map the state: %m");
	close(fd);
	shared = memory;
}

static bool attach(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, map_state);
	return shared;
}

static struct flock byte_lock(int slot) {
	return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

static uint32_t pid_namespace(void) {
	struct stat st;
	return stat("/proc/self/ns/pid", &st) == 0 ? st.st_ino : 0;
}

// settle moves a slot on from alive to lingering to free, and returns its life.
static int64_t settle(const struct machine *m, int control_fd, int index) {
	_Atomic int64_t *life = &shared->slots[index].life;
	int64_t seen = *life;
	struct flock lock = byte_lock(index);
	if (seen < 0 && fcntl(control_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK)
		atomic_compare_exchange_strong(life, &seen, now());
	seen = *life;
	if (seen > 0 && (m->linger == 0 || now() - seen >= m->linger))
		atomic_compare_exchange_strong(life, &seen, 0);
	return *life;
}

static int scan(const struct machine *m, int control_fd, int device, bool ghosts, struct holder *out) {
	int count = 0;
	for (int i = 0; i < shared->slot_count; i++) {
		struct slot *slot = &shared->slots[i];
		if (!slot->life || !slot->contexts)
			continue;
		struct holder h = {.slot = i, .device = -1, .server = slot->server, .client = slot->server && slot->server != slot->pid};
		for (int id = device; id <= last_id(device); id++) {
			if (slot->on[id].context) {
				h.device = id;
				uint64_t bytes = slot->on[id].bytes, unlisted = slot->on[id].unlisted;
				unlisted = unlisted < bytes ? unlisted : bytes; // A free may have come between the two.
				h.bytes += bytes - unlisted;
				h.unlisted += unlisted + slot->on[id].overhead;
				h.busy_until = slot->on[id].busy_until;
			}
		}
		if (h.device < 0 && !ghosts)
			continue;
		int64_t life = settle(m, control_fd, i);
		h.lingering = life > 0;
		if (life)
			out[count++] = h;
	}
	return count;
}

int state_holders(const struct machine *m, int device, bool ghosts, struct holder out[MAX_SLOTS]) {
	int control_fd = attach() ? sim_open("dev/nvidiactl", O_RDONLY) : -1;
	if (control_fd < 0)
		return 0;
	int count, tries = 0;
	int64_t before;
	do {
		before = shared->changes;
		count = scan(m, control_fd, device, ghosts, out);
	} while (shared->changes != before && ++tries < 100);
	close(control_fd);
	return count;
}

static struct usage own_usage(const struct machine *m, int device) {
	struct holder holders[MAX_SLOTS];
	struct usage usage = {0};
	for (int i = state_holders(m, device, false, holders); i-- > 0;) {
		usage.dynamic += holders[i].bytes + holders[i].unlisted;
		usage.contexts += !holders[i].lingering;
	}
	usage.used = usage.dynamic;
	for (int i = 0; i < m->outsider_count; i++)
		if (is_on(m->outsiders[i].device, device))
			usage.used += m->outsiders[i].memory;
	return usage;
}

struct usage state_usage(const struct machine *m, int device) {
	struct usage usage = own_usage(m, device);
	if (!is_instance(device) || !m->devices[device])
		return usage;
	int gpu = gpu_index(device) * IDS_PER_GPU;
	for (int id = gpu + 1; id <= last_id(gpu); id++) {
		if (id != device && m->devices[id] && m->devices[id]->memory_id == m->devices[device]->memory_id) {
			struct usage sibling = own_usage(m, id);
			usage.used += sibling.used;
			usage.dynamic += sibling.dynamic;
		}
	}
	return usage;
}

uint64_t state_free(const struct device *d, struct usage usage) {
	return usage.used < usable(d) ? usable(d) - usage.used : 0;
}

struct usage state_high_water(int device) {
	if (!attach())
		return (struct usage){0};
	return (struct usage){.used = shared->high_water[device].used, .contexts = shared->high_water[device].contexts};
}

uint32_t state_pid(const struct machine *m, int index) {
	struct slot *slot = &shared->slots[index];
	if (m->pids == PIDS_SANDBOX)
		return 1;
	if (m->pids == PIDS_HOST)
		return slot->pid + m->pid_offset;
	uint64_t here = pid_namespace();
	if (here == slot->pid_namespace)
		return slot->pid;

	struct flock lock = byte_lock(index);
	bool running = fcntl(pids_fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
	if (running && lock.l_pid <= 0)
		return 0;
	for (size_t i = 0; i < COUNT(slot->aliases); i++) {
		uint64_t alias = slot->aliases[i];
		if (alias && alias >> 32 != here)
			continue;
		if (!running)
			return (uint32_t)alias;
		slot->aliases[i] = here << 32 | lock.l_pid;
		break;
	}
	return running ? lock.l_pid : 0;
}

int state_records(const struct machine *m, int device, struct record out[MAX_RECORDS]) {
	int control_fd = attach() ? sim_open("dev/nvidiactl", O_RDONLY) : -1, count = 0;
	if (control_fd < 0)
		return 0;
	uint32_t here = pid_namespace();
	for (int64_t end = shared->record_count, i = end > MAX_RECORDS ? end - MAX_RECORDS : 0; i < end; i++) {
		const struct stored_record *r = &shared->records[i % MAX_RECORDS];
		if (r->device != device)
			continue;
		// Nothing says that these PIDs are ever translated, so another namespace's come as they are.
		uint32_t pid = m->pids == PIDS_SANDBOX ? 1 : m->pids == PIDS_HOST || r->pid_namespace != here ? r->pid + m->pid_offset : r->pid;
		bool running = shared->slots[r->slot].life == r->life && settle(m, control_fd, r->slot) == r->life;
		out[count++] = (struct record){pid, running, r->most_bytes, r->started};
	}
	close(control_fd);
	return count;
}

// A process has a record only if the mode was on when it came. An MPS client has none of its own.
static void open_record(const struct device *d) {
	if (d->accounting > 0 && d->mig <= 0 && (!mine->server || mine->server == mine->pid)) {
		struct timeval time;
		gettimeofday(&time, NULL);
		shared->records[shared->record_count % MAX_RECORDS] = (struct stored_record){
			d->id, mine - shared->slots, mine->pid, mine->pid_namespace, mine->life, time.tv_sec * SECOND + time.tv_usec, 0};
		own_records[d->id] = ++shared->record_count;
	}
}

static void note_record(int device) {
	if (!own_records[device] || shared->record_count - own_records[device] >= MAX_RECORDS)
		return;
	struct stored_record *r = &shared->records[(own_records[device] - 1) % MAX_RECORDS];
	uint64_t bytes = mine->on[device].bytes - mine->on[device].unlisted;
	r->most_bytes = bytes > most_before[device] ? bytes : most_before[device];
}

// lock_writers returns a descriptor whose closing ends the turn, or -1.
static int lock_writers(void) {
	int fd = sim_create("lock", 0, 0);
	while (fd >= 0 && flock(fd, LOCK_EX) != 0)
		if (errno != EINTR)
			die("cannot lock the state: %m");
	return fd;
}

static void occupy(int index, int mps_server) {
	mine = &shared->slots[index];
	int64_t ticket = ++shared->changes;
	mine->pid = getpid();
	mine->pid_namespace = pid_namespace();
	mine->contexts = 0;
	mine->server = mps_server;
	for (size_t i = 0; i < COUNT(mine->aliases); i++)
		mine->aliases[i] = 0;
	for (int id = 0; id < MAX_DEVICES; id++) {
		mine->on[id].context = false;
		mine->on[id].bytes = mine->on[id].unlisted = mine->on[id].overhead = 0;
		mine->on[id].busy_until = 0;
	}
	mine->life = -ticket;
	if (index >= shared->slot_count)
		shared->slot_count = index + 1;
}

bool state_join(const struct machine *m, int mps_server) {
	int turn = attach() ? lock_writers() : -1;
	if (turn < 0)
		return false;
	int control_fd = sim_create("dev/nvidiactl", 0, 0); // Open for the life of the process.
	for (int i = 0; control_fd >= 0 && !mine; i++) {
		if (i == MAX_SLOTS)
			die("more than %d CUDA processes at once", MAX_SLOTS);
		struct flock lock = byte_lock(i);
		if (settle(m, control_fd, i) == 0 && fcntl(pids_fd, F_SETLK, &lock) == 0 &&
		    fcntl(control_fd, F_OFD_SETLK, &lock) == 0)
			occupy(i, mps_server);
	}
	close(turn);
	return mine;
}

static void note_high_water(const struct machine *m, int device) {
	struct usage usage = state_usage(m, device);
	if (usage.used > shared->high_water[device].used)
		shared->high_water[device].used = usage.used;
	if (usage.contexts > shared->high_water[device].contexts)
		shared->high_water[device].contexts = usage.contexts;
}

static bool mode_allows(const struct machine *m, const struct device *d) {
	if (d->mode != MODE_EXCLUSIVE)
		return d->mode != MODE_PROHIBITED;
	for (int i = 0; i < m->outsider_count; i++)
		if (m->outsiders[i].device == d->id && m->outsiders[i].lists & (LIST_COMPUTE | LIST_MPS))
			return false;
	struct holder holders[MAX_SLOTS];
	for (int i = state_holders(m, d->id, false, holders); i-- > 0;)
		if (!holders[i].lingering && (!mine->server || holders[i].server != (int)mine->server))
			return false;
	return true;
}

static enum outcome take(const struct machine *m, const struct device *d, uint64_t bytes, bool context) {
	int turn = lock_writers();
	if (turn < 0)
		return NO_STATE;
	struct usage usage = state_usage(m, d->id);
	uint64_t overhead = context ? d->overhead : 0;
	enum outcome outcome = GRANTED;
	if (context && !mine->on[d->id].context && !mode_allows(m, d)) {
		outcome = NOT_ALLOWED;
	} else if (!mps_allows(d, mine->on[d->id].bytes + bytes)) {
		outcome = NO_MEMORY;
	} else if (overhead > state_free(d, usage) || bytes > state_free(d, usage) - overhead) {
		outcome = NO_MEMORY;
		sim_log("oom", true, "%d %d %" PRIu64 " %" PRIu64 "\n", getpid(), gpu_index(d->id), bytes, state_free(d, usage));
	} else {
		shared->changes++;
		mine->on[d->id].bytes += bytes;
		mine->on[d->id].overhead += overhead;
		if (!mine->on[d->id].context)
			open_record(d);
		if (own_records[d->id])
			most_before[d->id] = shared->records[(own_records[d->id] - 1) % MAX_RECORDS].most_bytes;
		note_record(d->id);
		mine->contexts += !mine->on[d->id].context;
		mine->on[d->id].context = true;
		note_high_water(m, d->id);
		if (is_instance(d->id))
			note_high_water(m, gpu_index(d->id) * IDS_PER_GPU);
	}
	close(turn);
	return outcome;
}

bool state_open_device(const struct device *d) {
	char name[40];
	sprintf(name, "dev/nvidia%" PRId64, d->minor);
	return sim_create(name, 0, 0) >= 0; // Open for the life of the process.
}

enum outcome state_open_context(const struct machine *m, const struct device *d) {
	if (own_contexts[d->id].open)
		return GRANTED;
	enum outcome outcome = take(m, d, d->context, true);
	if (outcome == GRANTED)
		own_contexts[d->id] = (struct own_context){true, d->context};
	return outcome;
}

// The process stays listed, since its pools and cuMemCreate's memory outlive the context.
void state_close_context(int device) {
	state_release(device, own_contexts[device].bytes);
	mine->on[device].overhead = 0;
	own_contexts[device].open = false;
}

enum outcome state_allocate(const struct machine *m, const struct device *d, uint64_t bytes) {
	return take(m, d, bytes, false);
}

void state_release(int device, uint64_t bytes) { mine->on[device].bytes -= bytes; }

void state_unlist(int device, int64_t bytes) {
	mine->on[device].unlisted += bytes;
	if (bytes > 0)
		note_record(device);
}

void state_mark_busy(int device) { mine->on[device].busy_until = now() + BUSY_TIME; }
