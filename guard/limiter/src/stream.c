// Stream-ordered allocations and frees, and the calls that name, shrink or end their pools.
#include "driver.h"
#include "pending.h"
#include "pool.h"
#include "registry.h"

static bool device_of(void *stream, void **context, int *device) {
	void *current;
	if (REAL(cuStreamGetCtx)(stream, context) != CUDA_SUCCESS || REAL(cuCtxGetCurrent)(&current) != CUDA_SUCCESS)
		return false;
	if (*context != current && REAL(cuCtxPushCurrent_v2)(*context) != CUDA_SUCCESS)
		return false;
	int result = REAL(cuCtxGetDevice)(device);
	if (*context != current)
		REAL(cuCtxPopCurrent_v2)(&current);
	return result == CUDA_SUCCESS;
}

static int allocate(struct pool_request r, uintptr_t default_stream) {
	int capture, device;
	r.explicit_stream = r.stream ? r.stream : (void *)default_stream;
	// Under capture the call only adds a node to a graph, which has memory of its own.
	if (!r.address || r.bytes == 0 || REAL(cuStreamIsCapturing)(r.explicit_stream, &capture) != CUDA_SUCCESS || capture)
		return r.call(&r);
	if (!r.pool && device_of(r.explicit_stream, &(void *){NULL}, &device) && account_of(device)) {
		void *current;
		if (cuDeviceGetMemPool(&current, device) == CUDA_SUCCESS)
			r.pool = current;
	}
	return limiting() ? pool_allocate(&r) : r.call(&r);
}

static int call_current(const struct pool_request *r) { return REAL(cuMemAllocAsync)(r->address, r->bytes, r->stream); }

static int call_current_ptsz(const struct pool_request *r) {
	return REAL(cuMemAllocAsync_ptsz)(r->address, r->bytes, r->stream);
}

static int call_named(const struct pool_request *r) {
	return REAL(cuMemAllocFromPoolAsync)(r->address, r->bytes, r->pool, r->stream);
}

static int call_named_ptsz(const struct pool_request *r) {
	return REAL(cuMemAllocFromPoolAsync_ptsz)(r->address, r->bytes, r->pool, r->stream);
}

int cuMemAllocAsync(uint64_t *address, size_t bytes, void *stream) {
	return allocate((struct pool_request){call_current, address, bytes, NULL, stream, NULL}, LEGACY);
}

int cuMemAllocAsync_ptsz(uint64_t *address, size_t bytes, void *stream) {
	return allocate((struct pool_request){call_current_ptsz, address, bytes, NULL, stream, NULL}, PER_THREAD);
}

int cuMemAllocFromPoolAsync(uint64_t *address, size_t bytes, void *pool, void *stream) {
	struct pool_request r = {call_named, address, bytes, pool, stream, NULL};
	return pool ? allocate(r, LEGACY) : r.call(&r);
}

int cuMemAllocFromPoolAsync_ptsz(uint64_t *address, size_t bytes, void *pool, void *stream) {
	struct pool_request r = {call_named_ptsz, address, bytes, pool, stream, NULL};
	return pool ? allocate(r, PER_THREAD) : r.call(&r);
}

// It takes plain allocations too. What came from a pool stays charged to the pool.
// A plain one loses its charge before the stream has freed it, and only samples show it meanwhile.
static int free_async(int (*call)(uint64_t, void *), uint64_t address, void *stream, uintptr_t default_stream) {
	struct entry *e = registry_take(POINTER, address);
	int result = call(address, stream), device;
	void *context, *explicit_stream = stream ? stream : (void *)default_stream;
	if (result == CUDA_SUCCESS && limiting() && device_of(explicit_stream, &context, &device) && account_of(device))
		pending_note(device, context, explicit_stream);
	return registry_freed(result, e);
}

int cuMemFreeAsync(uint64_t address, void *stream) { return free_async(REAL(cuMemFreeAsync), address, stream, LEGACY); }
int cuMemFreeAsync_ptsz(uint64_t address, void *stream) { return free_async(REAL(cuMemFreeAsync_ptsz), address, stream, PER_THREAD); }

// Before CUDA 13 a pool can't be asked for its device, so that is noted wherever a handle is given out.
static int named(int result, void **pool, const struct location *location, int type) {
	if (result != CUDA_SUCCESS || !pool || !location)
		return result;
	int device = location->type == LOCATION_DEVICE ? location->id : -1;
	pool_note(*pool, type == TYPE_PINNED ? device : -1);
	struct account *a = type != TYPE_PINNED ? account_current(&(void *){NULL}) : NULL; // The only other type is managed.
	if (a)
		account_note_managed(a);
	return result;
}

int cuMemPoolCreate(void **pool, const struct properties *p) {
	int result = REAL(cuMemPoolCreate)(pool, p);
	return p ? named(result, pool, &p->location, p->type) : result;
}

int cuDeviceGetMemPool(void **pool, int device) {
	return named(REAL(cuDeviceGetMemPool)(pool, device), pool, &(struct location){LOCATION_DEVICE, device}, TYPE_PINNED);
}

int cuDeviceGetDefaultMemPool(void **pool, int device) {
	return named(REAL(cuDeviceGetDefaultMemPool)(pool, device), pool, &(struct location){LOCATION_DEVICE, device}, TYPE_PINNED);
}

int cuMemGetMemPool(void **pool, struct location *location, int type) {
	return named(REAL(cuMemGetMemPool)(pool, location, type), pool, location, type);
}

int cuMemGetDefaultMemPool(void **pool, struct location *location, int type) {
	return named(REAL(cuMemGetDefaultMemPool)(pool, location, type), pool, location, type);
}

int cuMemPoolDestroy(void *pool) {
	int device = pool_forget(pool), result = REAL(cuMemPoolDestroy)(pool);
	if (result != CUDA_SUCCESS && device >= 0)
		pool_note(pool, device);
	return result;
}

// A pool shrinks when it is trimmed and at any synchronisation. Other processes may want that room.
static int refreshed(int result) {
	pools_refresh();
	return result;
}

int cuMemPoolTrimTo(void *pool, size_t keep) { return refreshed(REAL(cuMemPoolTrimTo)(pool, keep)); }
int cuStreamSynchronize(void *stream) { return refreshed(REAL(cuStreamSynchronize)(stream)); }
int cuStreamSynchronize_ptsz(void *stream) { return refreshed(REAL(cuStreamSynchronize_ptsz)(stream)); }
int cuEventSynchronize(void *event) { return refreshed(REAL(cuEventSynchronize)(event)); }
int cuCtxSynchronize(void) { return refreshed(REAL(cuCtxSynchronize)()); }
int cuCtxSynchronize_v2(void *context) { return refreshed(REAL(cuCtxSynchronize_v2)(context)); }
