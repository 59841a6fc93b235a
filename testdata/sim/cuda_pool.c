// libcuda.so.1: pools, and the two default streams, on which everything is done at once.
#include "driver.h"
#include "machine.h"

#include <pthread.h>
#include <stdlib.h>

#define GRAIN (32 * MiB)

struct pool {
	struct pool *next;
	int ordinal;
	uint64_t reserved, used, threshold;
};

struct piece {
	struct piece *next;
	struct pool *pool;
	uint64_t address, bytes;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools, *defaults[MAX_DEVICES];
static struct piece *pieces;
static _Thread_local bool capturing[1 + PER_THREAD], capture_spoilt;
static _Thread_local int capture_mode;

// A call that capture forbids fails, and so does the capture.
static bool spoils_capture(void) {
	bool forbidden = (capturing[LEGACY] || capturing[PER_THREAD]) && capture_mode != CAPTURE_RELAXED;
	capture_spoilt |= forbidden;
	return forbidden;
}

static uint64_t in_grains(uint64_t bytes) { return (bytes + GRAIN - 1) / GRAIN * GRAIN; }

static struct pool *new_pool(int ordinal) {
	struct pool *pool = malloc(sizeof *pool);
	*pool = (struct pool){.next = pools, .ordinal = ordinal};
	return pools = pool;
}

static bool shrink(struct pool *pool, uint64_t keep) {
	if (keep >= pool->reserved)
		return false;
	uint64_t excess = pool->reserved - in_grains(keep > pool->used ? keep : pool->used);
	give_back(pool->ordinal, excess);
	pool->reserved -= excess;
	return excess > 0;
}

bool pools_shrink(bool all) {
	bool shrank = false;
	pthread_mutex_lock(&mutex);
	for (struct pool *pool = pools; pool; pool = pool->next)
		shrank |= shrink(pool, all ? 0 : pool->threshold);
	pthread_mutex_unlock(&mutex);
	return shrank;
}

bool pool_free(uint64_t address) {
	pthread_mutex_lock(&mutex);
	struct piece **link = &pieces;
	while (*link && (*link)->address != address)
		link = &(*link)->next;
	struct piece *piece = *link;
	bool found = piece;
	if (found) {
		*link = piece->next;
		piece->pool->used -= piece->bytes;
		free(piece);
	}
	pthread_mutex_unlock(&mutex);
	return found;
}

int cuDeviceGetDefaultMemPool(cuda_pool *pool, int device) {
	REQUIRE_DEVICE(device);
	pthread_mutex_lock(&mutex);
	if (!defaults[device])
		defaults[device] = new_pool(device);
	*pool = defaults[device];
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

int cuDeviceGetMemPool(cuda_pool *pool, int device) { return cuDeviceGetDefaultMemPool(pool, device); }

int cuMemGetDefaultMemPool(cuda_pool *pool, struct location *location, int type) {
	REQUIRE(location->type == ON_DEVICE && type == PINNED, CUDA_INVALID_VALUE);
	return cuDeviceGetDefaultMemPool(pool, location->id);
}

int cuMemGetMemPool(cuda_pool *pool, struct location *location, int type) { return cuMemGetDefaultMemPool(pool, location, type); }

int cuMemPoolCreate(cuda_pool *pool, const struct properties *p) {
	REQUIRE_INIT();
	REQUIRE(p->location != ON_DEVICE || is_device(p->id), CUDA_INVALID_DEVICE);
	pthread_mutex_lock(&mutex);
	*pool = new_pool(p->location == ON_DEVICE ? p->id : -1);
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

int cuMemPoolTrimTo(cuda_pool pool, size_t keep) {
	REQUIRE_INIT();
	REQUIRE(!spoils_capture(), CUDA_CAPTURE_UNSUPPORTED);
	pthread_mutex_lock(&mutex);
	shrink(pool, keep);
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

// What is still in use goes at a synchronisation after it is freed.
int cuMemPoolDestroy(cuda_pool pool) {
	int result = cuMemPoolSetAttribute(pool, POOL_THRESHOLD, &(uint64_t){0});
	return result == CUDA_SUCCESS ? cuMemPoolTrimTo(pool, 0) : result;
}

int cuMemPoolGetAttribute(cuda_pool pool, int attribute, void *value) {
	REQUIRE_INIT();
	REQUIRE(!spoils_capture(), CUDA_CAPTURE_UNSUPPORTED);
	REQUIRE(attribute == POOL_RESERVED || attribute == POOL_USED, CUDA_INVALID_VALUE);
	pthread_mutex_lock(&mutex);
	*(uint64_t *)value = attribute == POOL_RESERVED ? pool->reserved : pool->used;
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

int cuMemPoolSetAttribute(cuda_pool pool, int attribute, void *value) {
	REQUIRE_INIT();
	REQUIRE(attribute == POOL_THRESHOLD, CUDA_INVALID_VALUE);
	pthread_mutex_lock(&mutex);
	pool->threshold = *(uint64_t *)value;
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

static bool *capture_of(void *stream) { return &capturing[stream == (void *)PER_THREAD ? PER_THREAD : LEGACY]; }

static void *per_thread(void *stream) { return stream ? stream : (void *)PER_THREAD; }

int cuMemAllocFromPoolAsync(uint64_t *address, size_t bytes, cuda_pool pool, void *stream) {
	REQUIRE_CONTEXT();
	REQUIRE(address && bytes > 0 && pool, CUDA_INVALID_VALUE);
	*address = new_addresses(bytes);
	if (*capture_of(stream))
		return CUDA_SUCCESS; // A graph's memory is taken when it runs, and none ever does.
	pthread_mutex_lock(&mutex);
	uint64_t needed = in_grains(pool->used + bytes);
	int result = needed > pool->reserved ? take(pool->ordinal, needed - pool->reserved) : CUDA_SUCCESS;
	if (result == CUDA_SUCCESS) {
		pool->reserved = needed > pool->reserved ? needed : pool->reserved;
		pool->used += bytes;
		struct piece piece = {pieces, pool, *address, bytes};
		*(pieces = malloc(sizeof piece)) = piece;
	}
	pthread_mutex_unlock(&mutex);
	return result;
}

int cuMemAllocFromPoolAsync_ptsz(uint64_t *address, size_t bytes, cuda_pool pool, void *stream) {
	return cuMemAllocFromPoolAsync(address, bytes, pool, per_thread(stream));
}

int cuMemAllocAsync(uint64_t *address, size_t bytes, void *stream) {
	REQUIRE_CONTEXT();
	cuda_pool pool;
	int result = cuDeviceGetMemPool(&pool, current->ordinal);
	return result == CUDA_SUCCESS ? cuMemAllocFromPoolAsync(address, bytes, pool, stream) : result;
}

int cuMemAllocAsync_ptsz(uint64_t *address, size_t bytes, void *stream) {
	return cuMemAllocAsync(address, bytes, per_thread(stream));
}

int cuMemFreeAsync(uint64_t address, void *stream) { return *capture_of(stream) ? CUDA_SUCCESS : cuMemFree_v2(address); }

int cuMemFreeAsync_ptsz(uint64_t address, void *stream) { return cuMemFreeAsync(address, per_thread(stream)); }

int cuStreamIsCapturing(void *stream, int *status) {
	REQUIRE_CONTEXT();
	*status = *capture_of(stream);
	return CUDA_SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
	REQUIRE_INIT();
	int before = capture_mode;
	capture_mode = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}

int cuCtxSynchronize(void) {
	REQUIRE_CONTEXT();
	pools_shrink(false);
	return CUDA_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wunused-parameter" // The streams differ only in capture.

int cuStreamBeginCapture_v2(void *stream, int mode) {
	REQUIRE_CONTEXT();
	*capture_of(stream) = true;
	return CUDA_SUCCESS;
}

int cuStreamEndCapture(void *stream, void **graph) {
	REQUIRE_CONTEXT();
	bool spoilt = capture_spoilt;
	*capture_of(stream) = capture_spoilt = false;
	return spoilt ? CUDA_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

int cuStreamSynchronize(void *stream) { return cuCtxSynchronize(); }

int cuStreamSynchronize_ptsz(void *stream) { return cuCtxSynchronize(); }

int cuCtxSynchronize_v2(cuda_context context) { return cuCtxSynchronize(); }

int cuEventSynchronize(void *event) { return cuCtxSynchronize(); }

int cuStreamGetCtx(void *stream, cuda_context *context) {
	REQUIRE_CONTEXT();
	*context = current;
	return CUDA_SUCCESS;
}
