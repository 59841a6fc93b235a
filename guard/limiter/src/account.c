#include "account.h"
#include "clock.h"
#include "driver.h"
#include "musl.h"
#include "peak.h"
#include "unseen.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_NESTING = 8 };

// A process that dies of a refusal is gone well within this time.
#define SURVIVED_AFTER (10 * SECOND)

struct account {
	_Atomic bool open;
	_Atomic bool used; // The process has had memory here.
	int count;
	struct level {
		const struct budget *budget;
		struct gpu *gpu;
		struct unseen unseen;
		struct peak peak;
		_Atomic bool refused; // Until the next grant.
	} levels[MAX_NESTING];
};

#define EACH_LEVEL(level, a) for (__auto_type level = (a)->levels; level < (a)->levels + (a)->count; level++)
#define EACH_OPEN_LEVEL(level) \
	for (struct account *each = accounts; each < accounts + MAX_DEVICES; each++) \
		if (each->open) \
			EACH_LEVEL(level, each)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct account accounts[MAX_DEVICES];
static struct budget budgets[MAX_NESTING];
static int budget_count;
static _Atomic bool joined, forked;
static word refused_at; // 0 if anything has been granted since.
static char paths[4096]; // Of the counters, innermost first, between colons.

// Copied at start, since a program may clear or overwrite its environment before it uses CUDA.
__attribute__((constructor)) static void read_paths(void) {
	const char *value = getenv("VRAMRUN_LIMITER");
	if (value && !paths[0] && strlen(value) < sizeof paths)
		strcpy(paths, value);
}

// CUDA doesn't work in the child, and the slot and the mutexes are the parent's.
static void step_aside(void) { forked = true; }

bool limiting(void) { return joined && !forked; }

static void note_peak(struct account *a, enum moment moment) {
	if (!a)
		return;
	int saved = errno;
	a->used = true;
	EACH_LEVEL(level, a)
		peak_note(&level->peak, level->budget, level->gpu, a, moment);
	errno = saved;
}

void account_note_peak(struct account *a) { note_peak(a, MOMENT_ALLOCATION); }
void account_measure_peak(struct account *a) { note_peak(a, MOMENT_CONTEXT); }

void accounts_before_free(void) {
	if (limiting())
		account_note_peak(account_current(&(void *){NULL}));
}

static void at_exit(int status, void *unused) {
	(void)unused;
	for (struct account *a = accounts; !forked && a < accounts + MAX_DEVICES; a++)
		if (a->used)
			note_peak(a, MOMENT_EXIT);
	if (forked || !refused_at || (status != 0 && now() - refused_at < SURVIVED_AFTER))
		return;
	EACH_OPEN_LEVEL(level)
		level->budget->counters->survived += level->refused;
}

static void join(void) {
	static bool tried;
	if (tried)
		return;
	tried = true;
	read_paths(); // Another library's constructor may be first.
	if (!__register_atfork || __register_atfork(NULL, NULL, step_aside, NULL) != 0)
		return;
	on_exit(at_exit, NULL);
	for (char *rest = paths; rest && budget_count < MAX_NESTING;)
		budget_count += budget_join(&budgets[budget_count], strsep(&rest, ":"));
	joined = budget_count > 0;
}

static void open_account(struct account *a, int device) {
	int64_t uuid[2];
	// Only _v2 tells a MIG instance from its GPU. Both fail before cuInit, so a later fork can still join.
	if (REAL(cuDeviceGetUuid_v2)((unsigned char *)uuid, device) != CUDA_SUCCESS &&
	    REAL(cuDeviceGetUuid)((unsigned char *)uuid, device) != CUDA_SUCCESS)
		return;
	int saved = errno;
	pthread_mutex_lock(&mutex);
	join();
	for (int i = 0; !a->open && i < budget_count; i++) {
		struct gpu *gpu = budget_gpu(&budgets[i], uuid);
		if (gpu)
			a->levels[a->count++] = (struct level){.budget = &budgets[i], .gpu = gpu};
	}
	a->open = true;
	pthread_mutex_unlock(&mutex);
	errno = saved;
}

struct account *account_of(int device) {
	if (forked || device < 0 || device >= MAX_DEVICES)
		return NULL;
	struct account *a = &accounts[device];
	if (!a->open)
		open_account(a, device);
	return a->open && a->count > 0 ? a : NULL;
}

struct account *account_current(void **context) {
	int device;
	if (REAL(cuCtxGetCurrent)(context) != CUDA_SUCCESS || REAL(cuCtxGetDevice)(&device) != CUDA_SUCCESS)
		return NULL;
	return account_of(device);
}

void accounts_lost_context(void) {
	EACH_OPEN_LEVEL(level)
		level->unseen.measured = false;
}

void account_note_module(struct account *a, int64_t bytes) {
	EACH_LEVEL(level, a)
		level->unseen.modules += bytes;
}

int account_device(const struct account *a) { return a - accounts; }

int64_t account_read_card(const struct account *a) {
	int device;
	size_t available, total;
	if (REAL(cuCtxGetDevice)(&device) != CUDA_SUCCESS || device != account_device(a))
		return -1;
	int mode = exchange_capture_mode(CAPTURE_RELAXED);
	int result = REAL(cuMemGetInfo_v2)(&available, &total);
	exchange_capture_mode(mode);
	return result == CUDA_SUCCESS ? bounded(total - available) : -1;
}

int64_t account_limit(const struct account *a) {
	int64_t least = INT64_MAX;
	EACH_LEVEL(level, a) {
		int64_t limit = budget_limit(level->budget, level->gpu);
		least = limit < least ? limit : least;
	}
	return least;
}

static bool only_counts(const struct level *l) { return budget_limit(l->budget, l->gpu) == NO_LIMIT; }

int64_t account_room(struct account *a) {
	int64_t least = INT64_MAX;
	EACH_LEVEL(level, a) {
		if (only_counts(level))
			continue;
		unseen_before_report(&level->unseen, level->budget, level->gpu, account_read_card(a));
		int64_t room = budget_limit(level->budget, level->gpu) - budget_used(level->budget, level->gpu);
		least = room < least ? room : least;
	}
	return least > 0 ? least : 0;
}

static bool claim_level(struct account *a, struct level *l, int64_t bytes, int64_t *used) {
	bool seemed_to_fit = only_counts(l) || unseen_before_claim(&l->unseen, l->budget, l->gpu, account_read_card(a), bytes);
	if (budget_claim(l->budget, l->gpu, bytes, used))
		return true;
	if (!seemed_to_fit)
		return false;
	// What has just got in the way may be a sample that is out of date already.
	unseen_before_claim(&l->unseen, l->budget, l->gpu, account_read_card(a), bytes);
	return budget_claim(l->budget, l->gpu, bytes, used);
}

bool account_claim(struct account *a, int64_t bytes, struct denial *denial) {
	EACH_LEVEL(level, a) {
		if (!claim_level(a, level, bytes, &denial->used)) {
			denial->level = level - a->levels;
			denial->limit = budget_limit(level->budget, level->gpu);
			for (struct level *inner = a->levels; inner < level; inner++)
				budget_add_held(inner->budget, inner->gpu, -bytes);
			return false;
		}
	}
	return true;
}

void account_note_refusal(struct account *a, int64_t bytes, struct denial denial) {
	struct level *level = &a->levels[denial.level];
	if (!atomic_exchange(&level->refused, true))
		level->gpu->unmet++;
	refused_at = now();
	int64_t number = ++level->gpu->refused;
	struct refusal *refusal = &level->gpu->refusals[(uint64_t)number % KEPT_REFUSALS];
	refusal->number = 0;
	refusal->bytes = bytes;
	refusal->held = denial.used;
	refusal->pid = getpid();
	refusal->number = number;
}

void account_note_undone(struct account *a, int64_t bytes, struct denial denial, int64_t taken) {
	denial.used -= taken;
	account_note_refusal(a, bytes, denial);
}

void accounts_note_granted(void) {
	if (!refused_at || !atomic_exchange(&refused_at, 0))
		return;
	EACH_OPEN_LEVEL(level)
		level->gpu->unmet -= atomic_exchange(&level->refused, false);
}

void account_note_managed(struct account *a) {
	EACH_LEVEL(level, a)
		level->budget->counters->managed = getpid();
}

void account_add_held(struct account *a, int64_t bytes) {
	EACH_LEVEL(level, a)
		budget_add_held(level->budget, level->gpu, bytes);
}

void account_add_firm(struct account *a, int64_t bytes) {
	EACH_LEVEL(level, a)
		budget_add_firm(level->budget, level->gpu, bytes);
}
