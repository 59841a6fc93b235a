#include "kinds.h"
#include "gpujob.h"
#include "machine.h"
#include "route.h"

#include <pthread.h>

static cuda_pool pools[MAX_DEVICES];

static struct properties on_device(int ordinal) { return (struct properties){PINNED, 0, ON_DEVICE, ordinal}; }

static const struct properties on_host = {PINNED, 0, ON_HOST, 0};

cuda_pool own_pool(int ordinal) {
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	struct properties p = on_device(ordinal);
	pthread_mutex_lock(&mutex);
	if (!pools[ordinal]) {
		check(CU(cuMemPoolCreate)(&pools[ordinal], &p), "cuMemPoolCreate");
		check(CU(cuMemPoolSetAttribute)(pools[ordinal], POOL_THRESHOLD, &(uint64_t){UINT64_MAX}), "cuMemPoolSetAttribute");
	}
	pthread_mutex_unlock(&mutex);
	return pools[ordinal];
}

int destroy_own_pool(int ordinal) {
	int result = CU(cuMemPoolDestroy)(own_pool(ordinal));
	pools[ordinal] = NULL;
	return result;
}

// Shapes are rows of 1 MiB.
static size_t rows(const struct allocation *a) { return (a->bytes + MiB - 1) / MiB; }

static int plain(struct allocation *a) { return CU(cuMemAlloc_v2)(&a->address, a->bytes); }
static int managed(struct allocation *a) { return CU(cuMemAllocManaged)(&a->address, a->bytes, 1); }
static int pitched(struct allocation *a) { return CU(cuMemAllocPitch_v2)(&a->address, &(size_t){0}, MiB - 100, rows(a), 4); }
static int free_plain(struct allocation *a) { return CU(cuMemFree_v2)(a->address); }

static int pitched_wide(struct allocation *a) {
	return CU(cuMemAllocPitch_v2)(&a->address, &(size_t){0}, MiB - 1024, rows(a), 16);
}

static int host(struct allocation *a) { return CU(cuMemAllocHost_v2)(&a->object, a->bytes); }
static int free_host(struct allocation *a) { return CU(cuMemFreeHost)(a->object); }

static int module(struct allocation *a) { return CU(cuModuleLoadData)(&a->object, &a->bytes); }
static int free_module(struct allocation *a) { return CU(cuModuleUnload)(a->object); }

static int array(struct allocation *a) {
	return CU(cuArrayCreate_v2)(&a->object, &(struct shape2d){MiB / 16, rows(a), FORMAT_FLOAT, 4});
}

static int volume(struct allocation *a, unsigned flags) {
	return CU(cuArray3DCreate_v2)(&a->object, &(struct shape){512, 512, rows(a), FORMAT_HALF, 2, flags});
}

static int array3d(struct allocation *a) { return volume(a, 0); }
static int sparse(struct allocation *a) { return volume(a, ARRAY_SPARSE); }
static int free_array(struct allocation *a) { return CU(cuArrayDestroy)(a->object); }

// Each layer takes 4 bytes: 3 in the first level and 1 in the second.
static int mipmap(struct allocation *a) {
	struct shape s = {1, 3, rows(a) * MiB / 4, FORMAT_BYTE, 1, ARRAY_LAYERED};
	return CU(cuMipmappedArrayCreate)(&a->object, &s, 2);
}

static int free_mipmap(struct allocation *a) { return CU(cuMipmappedArrayDestroy)(a->object); }

static int handle(struct allocation *a) {
	struct properties p = on_device(a->ordinal);
	return CU(cuMemCreate)(&a->handle, a->bytes, &p, 0);
}

static int host_handle(struct allocation *a) { return CU(cuMemCreate)(&a->handle, a->bytes, &on_host, 0); }
static int free_handle(struct allocation *a) { return CU(cuMemRelease)(a->handle); }

// map maps the handle twice, side by side, and releases it.
static int map(int result, struct allocation *a) {
	if (result != CUDA_SUCCESS)
		return result;
	check(CU(cuMemAddressReserve)(&a->address, 2 * a->bytes, 0, 0, 0), "cuMemAddressReserve");
	for (int i = 0; i < 2; i++)
		check(CU(cuMemMap)(a->address + i * a->bytes, a->bytes, 0, a->handle, 0), "cuMemMap");
	return free_handle(a);
}

static int mapped(struct allocation *a) { return map(handle(a), a); }
static int imported(struct allocation *a) { return map(CU(cuMemImportFromShareableHandle)(&a->handle, NULL, 1), a); }
static int unmap(struct allocation *a) { return CU(cuMemUnmap)(a->address, 2 * a->bytes); }

static int retained(struct allocation *a) {
	int result = mapped(a);
	if (result != CUDA_SUCCESS)
		return result;
	check(CU(cuMemRetainAllocationHandle)(&a->handle, (void *)(a->address + a->bytes / 2)), "cuMemRetainAllocationHandle");
	return unmap(a);
}

static int async(struct allocation *a) { return CU(cuMemAllocAsync)(&a->address, a->bytes, NULL); }
static int from(cuda_pool pool, struct allocation *a) { return CU(cuMemAllocFromPoolAsync)(&a->address, a->bytes, pool, NULL); }
static int pool(struct allocation *a) { return from(own_pool(a->ordinal), a); }
static int free_async(struct allocation *a) { return CU(cuMemFreeAsync)(a->address, NULL); }

static int default_pool(struct allocation *a) {
	cuda_pool found;
	check(CU(cuDeviceGetDefaultMemPool)(&found, a->ordinal), "cuDeviceGetDefaultMemPool");
	return from(found, a);
}

static int located(__typeof__(cuMemGetMemPool) *get, struct allocation *a) {
	cuda_pool found;
	check(get(&found, &(struct location){ON_DEVICE, a->ordinal}, PINNED), "getting a location's pool");
	return from(found, a);
}

static int located_pool(struct allocation *a) { return located(CU(cuMemGetMemPool), a); }
static int located_default_pool(struct allocation *a) { return located(CU(cuMemGetDefaultMemPool), a); }

static int host_pool(struct allocation *a) {
	cuda_pool made;
	check(CU(cuMemPoolCreate)(&made, &on_host), "cuMemPoolCreate");
	return from(made, a);
}

const struct kind kinds[] = {
	{"plain", plain, free_plain, false},
	{"plain-async-free", plain, free_async, false},
	{"pitched", pitched, free_plain, false},
	{"pitched-wide", pitched_wide, free_plain, false},
	{"array", array, free_array, false},
	{"array3d", array3d, free_array, false},
	{"mipmap", mipmap, free_mipmap, false},
	{"handle", handle, free_handle, true},
	{"mapped", mapped, unmap, true},
	{"retained", retained, free_handle, true},
	{"async", async, free_async, false},
	{"default-pool", default_pool, free_async, false},
	{"pool", pool, free_async, false},
	{"located-pool", located_pool, free_async, false},
	{"located-default-pool", located_default_pool, free_async, false},
	{"managed", managed, free_plain, false},
	{"module", module, free_module, false},
	{"host", host, free_host, false},
	{"host-handle", host_handle, free_handle, true},
	{"host-pool", host_pool, free_async, false},
	{"imported", imported, unmap, true},
	{"sparse", sparse, free_array, false},
};

const struct kind *kind_named(const char *name) {
	for (size_t i = 0; i < COUNT(kinds); i++)
		if (equal(kinds[i].name, name))
			return &kinds[i];
	return NULL;
}
