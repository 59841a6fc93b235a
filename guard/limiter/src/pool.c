#include "pool.h"
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>

#define PAGE (INT64_C(2) << 20) // The least that a pool grows by.

struct pool {
	struct pool *next;
	void *handle;
	int device;
	struct account *account; // NULL for a pool that isn't counted.
	int64_t charged;
};

// Held across an allocation, so that growth is put down to the call that caused it; never across a wait for the GPU.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools;
static _Atomic bool any_charged; // Spares programs without pools the mutex at each synchronisation.

static struct pool **find(void *handle) {
	struct pool **link = &pools;
	while (*link && (*link)->handle != handle)
		link = &(*link)->next;
	return link;
}

// Outside relaxed mode, reading or trimming a pool ruins any graph that the program is capturing.
static int exchange_capture_mode(int mode) {
	REAL(cuThreadExchangeStreamCaptureMode)(&mode);
	return mode;
}

static int64_t attribute(const struct pool *p, int which, int64_t otherwise) {
	uint64_t bytes;
	int mode = exchange_capture_mode(CAPTURE_RELAXED);
	int result = REAL(cuMemPoolGetAttribute)(p->handle, which, &bytes);
	exchange_capture_mode(mode);
	return result == CUDA_SUCCESS ? bounded(bytes) : otherwise;
}

static void trim_to(void *handle, int64_t keep) {
	int mode = exchange_capture_mode(CAPTURE_RELAXED);
	REAL(cuMemPoolTrimTo)(handle, keep);
	exchange_capture_mode(mode);
}

// settle makes the charge what is reserved, given that `claimed` more is already held for it.
static void settle(struct pool *p, int64_t reserved, int64_t claimed) {
	int64_t growth = reserved - p->charged;
	if (growth != 0)
		account_add_firm(p->account, growth);
	if (growth != claimed)
		account_add_held(p->account, growth - claimed);
	p->charged = reserved;
	if (growth > 0)
		any_charged = true;
}

static void refresh(struct pool *p) { settle(p, attribute(p, POOL_RESERVED, p->charged), 0); }

static bool trim(struct account *a, const struct pool *spared) {
	bool shrank = false;
	for (struct pool *p = pools; p; p = p->next) {
		int64_t before = p->charged;
		if (p != spared && p->account == a && before > 0) {
			trim_to(p->handle, 0);
			refresh(p);
			shrank |= p->charged < before;
		}
	}
	return shrank;
}

void pool_note(void *handle, int device) {
	struct account *a = account_of(device);
	if (!limiting())
		return;
	pthread_mutex_lock(&mutex);
	struct pool **link = find(handle);
	if (!*link && (*link = malloc(sizeof **link)))
		**link = (struct pool){.handle = handle, .device = device, .account = a};
	pthread_mutex_unlock(&mutex);
}

int pool_forget(void *handle) {
	if (!limiting())
		return -1;
	pthread_mutex_lock(&mutex);
	struct pool **link = find(handle), *p = *link;
	if (p)
		*link = p->next;
	pthread_mutex_unlock(&mutex);
	if (!p)
		return -1;
	int device = p->device;
	if (p->account)
		settle(p, 0, 0);
	free(p);
	return device;
}

void pools_refresh(void) {
	if (!any_charged || !limiting())
		return;
	pthread_mutex_lock(&mutex);
	for (struct pool *p = pools; p; p = p->next)
		if (p->charged > 0)
			refresh(p);
	pthread_mutex_unlock(&mutex);
}

bool pools_trim(struct account *a) {
	pthread_mutex_lock(&mutex);
	bool shrank = trim(a, NULL);
	pthread_mutex_unlock(&mutex);
	return shrank;
}

static bool claim(struct pool *p, int64_t bytes, struct denial *denial) {
	return bytes <= 0 || account_claim(p->account, bytes, denial) ||
	       (trim(p->account, p) && account_claim(p->account, bytes, denial));
}

// take_back undoes an allocation for which the pool grew further than foreseen, and past the limit.
static void take_back(const struct pool_request *r, int64_t keep) {
	REAL(cuMemFreeAsync)(*r->address, r->explicit_stream);
	*r->address = 0;
	REAL(cuStreamSynchronize)(r->explicit_stream);
	trim_to(r->pool, keep);
	pools_refresh();
}

int pool_allocate(const struct pool_request *r) {
	pthread_mutex_lock(&mutex);
	struct pool *p = *find(r->pool);
	if (!p || !p->account) {
		pthread_mutex_unlock(&mutex);
		return r->call(r);
	}
	refresh(p);
	struct account *a = p->account;
	struct denial denial;
	int64_t bytes = bounded(r->bytes), before = p->charged;
	int64_t lacking = attribute(p, POOL_USED, before) + bytes - before;
	int64_t foreseen = lacking > 0 ? round_up(lacking, PAGE) : 0;
	int result = CUDA_OUT_OF_MEMORY;
	bool fits = claim(p, foreseen, &denial);
	if (fits) {
		result = r->call(r);
		int64_t reserved = attribute(p, POOL_RESERVED, before);
		int64_t more = result == CUDA_SUCCESS ? reserved - before - foreseen : 0;
		fits = claim(p, more, &denial);
		settle(p, reserved, fits && more > 0 ? foreseen + more : foreseen);
	}
	pthread_mutex_unlock(&mutex);

	if (!fits) {
		if (result == CUDA_SUCCESS)
			take_back(r, before);
		account_note_refusal(a, bytes, denial);
		return CUDA_OUT_OF_MEMORY;
	}
	if (result == CUDA_SUCCESS)
		account_note_success(a, bytes);
	return result;
}
