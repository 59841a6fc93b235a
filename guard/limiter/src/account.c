#include "account.h"
#include "budget.h"
#include "driver.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DEVICES = 64, MAX_NESTING = 8 };

struct account {
	_Atomic bool open;
	_Atomic bool measured; // A sample has had its chance to see the context.
	int count;
	struct level {
		const struct budget *budget;
		struct gpu *gpu;
		word owed; // The last refusal, until it is made good.
	} levels[MAX_NESTING];
};

#define EACH_LEVEL(level, a) for (__auto_type level = (a)->levels; level < (a)->levels + (a)->count; level++)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct account accounts[MAX_DEVICES];
static struct budget budgets[MAX_NESTING];
static int budget_count;
static _Atomic bool joined, forked;
static char paths[4096]; // Of the books, innermost first, between colons.

// Copied at start, since a program may clear or overwrite its environment before it uses CUDA.
__attribute__((constructor)) static void read_paths(void) {
	const char *value = getenv("VRAMRUN_LIMITER");
	if (value && !paths[0] && strlen(value) < sizeof paths)
		strcpy(paths, value);
}

// CUDA doesn't work in the child, and the slot and the mutexes are the parent's.
static void step_aside(void) { forked = true; }

bool limiting(void) { return joined && !forked; }

static void join(void) {
	static bool tried;
	if (tried)
		return;
	tried = true;
	read_paths(); // Another library's constructor may be first.
	if (pthread_atfork(NULL, NULL, step_aside) != 0)
		return;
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

// A program that took all its room at once would otherwise be over by the size of its context.
static void measure_context(struct account *a) {
	if (a->measured)
		return;
	EACH_LEVEL(level, a)
		budget_want_sample(level->budget);
	EACH_LEVEL(level, a)
		budget_await_sample(level->budget, level->gpu);
	a->measured = true;
}

void accounts_lost_context(void) {
	for (int device = 0; device < MAX_DEVICES; device++)
		accounts[device].measured = false;
	for (int i = 0; i < budget_count; i++)
		budget_want_sample(&budgets[i]);
}

int64_t account_limit(const struct account *a) {
	int64_t least = INT64_MAX;
	EACH_LEVEL(level, a) {
		int64_t limit = budget_limit(level->budget, level->gpu);
		least = limit < least ? limit : least;
	}
	return least;
}

int64_t account_room(struct account *a) {
	int64_t least = INT64_MAX;
	measure_context(a);
	EACH_LEVEL(level, a) {
		budget_reap(level->budget);
		budget_await_sample(level->budget, level->gpu);
		int64_t room = budget_limit(level->budget, level->gpu) - budget_used(level->budget, level->gpu);
		least = room < least ? room : least;
	}
	return least > 0 ? least : 0;
}

bool account_claim(struct account *a, int64_t bytes, struct denial *denial) {
	measure_context(a);
	EACH_LEVEL(level, a) {
		if (!budget_claim(level->budget, level->gpu, bytes, &denial->used)) {
			denial->level = level - a->levels;
			for (struct level *inner = a->levels; inner < level; inner++)
				budget_add_held(inner->budget, inner->gpu, -bytes);
			return false;
		}
	}
	return true;
}

void account_note_refusal(struct account *a, int64_t bytes, struct denial denial) {
	struct level *level = &a->levels[denial.level];
	if (atomic_exchange(&level->owed, bytes) == 0)
		level->gpu->unmet++;
	int64_t number = ++level->gpu->refused;
	struct refusal *refusal = &level->gpu->refusals[(uint64_t)number % KEPT_REFUSALS];
	refusal->number = 0;
	refusal->bytes = bytes;
	refusal->held = denial.used;
	refusal->pid = getpid();
	refusal->number = number;
}

void account_note_success(struct account *a, int64_t bytes) {
	EACH_LEVEL(level, a) {
		int64_t owed = level->owed;
		if (owed && owed <= bytes && atomic_compare_exchange_strong(&level->owed, &owed, 0))
			level->gpu->unmet--;
	}
}

void account_add_held(struct account *a, int64_t bytes) {
	EACH_LEVEL(level, a)
		budget_add_held(level->budget, level->gpu, bytes);
}

void account_add_firm(struct account *a, int64_t bytes) {
	EACH_LEVEL(level, a)
		budget_add_firm(level->budget, level->gpu, bytes);
}
