// cuMemCreate's memory, which lasts until its handles are released and its mappings are gone.
// It belongs to no context, and the calling thread need not have one.
// A handle that was exported, or is mapped only into a sparse array, outlasts its charge. Only samples show it then.
#include "driver.h"
#include "registry.h"

int cuMemCreate(uint64_t *handle, size_t bytes, const struct properties *p, uint64_t flags) {
	struct entry e = {.kind = HANDLE};
	bool on_device = handle && p && p->location.type == LOCATION_DEVICE;
	if (on_device && !charge_claim(account_of(p->location.id), bounded(bytes), &e.charge))
		return CUDA_OUT_OF_MEMORY;
	int result = REAL(cuMemCreate)(handle, bytes, p, flags);
	if (result == CUDA_SUCCESS && e.charge) {
		e.key = *handle;
		if (!charge_settle(e.charge, e.charge->bytes)) {
			REAL(cuMemRelease)(*handle);
			*handle = 0;
			result = CUDA_OUT_OF_MEMORY;
		}
	}
	return registry_allocated(result, e);
}

int cuMemRetainAllocationHandle(uint64_t *handle, void *address) {
	int result = REAL(cuMemRetainAllocationHandle)(handle, address);
	struct charge *c = result == CUDA_SUCCESS && limiting() ? registry_share_mapped((uintptr_t)address) : NULL;
	if (c)
		registry_add((struct entry){.kind = HANDLE, .key = *handle, .charge = c});
	return result;
}

int cuMemRelease(uint64_t handle) {
	accounts_before_free();
	struct entry *e = registry_take(HANDLE, handle);
	return registry_freed(REAL(cuMemRelease)(handle), e);
}

int cuMemMap(uint64_t address, size_t length, size_t offset, uint64_t handle, uint64_t flags) {
	int result = REAL(cuMemMap)(address, length, offset, handle, flags);
	if (result == CUDA_SUCCESS && limiting())
		registry_add((struct entry){.kind = MAPPING, .key = address, .length = length, .charge = registry_share_handle(handle)});
	return result;
}

int cuMemUnmap(uint64_t address, size_t length) {
	accounts_before_free();
	struct entry *list = registry_take_mappings(address, length);
	return registry_freed(REAL(cuMemUnmap)(address, length), list);
}
