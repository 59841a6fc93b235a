// Plain and pitched allocations.
#include "driver.h"
#include "pool.h"
#include "registry.h"

enum { USUAL_PITCH = 512 };

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
	struct entry e = {.kind = POINTER};
	if (address && !charge_claim(account_current(&e.context), bounded(bytes), &e.charge))
		return CUDA_OUT_OF_MEMORY;
	int result = REAL(cuMemAlloc_v2)(address, bytes);
	if (result == CUDA_SUCCESS && e.charge)
		e.key = *address;
	return registry_allocated(result, e);
}

int cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
	struct entry e = {.kind = POINTER};
	int64_t estimate = product(round_up(bounded(width), USUAL_PITCH), height);
	if (address && pitch && !charge_claim(account_current(&e.context), estimate, &e.charge))
		return CUDA_OUT_OF_MEMORY;
	int result = REAL(cuMemAllocPitch_v2)(address, pitch, width, height, element);
	if (result == CUDA_SUCCESS && e.charge) {
		e.key = *address;
		if (!charge_resize(e.charge, product(*pitch, height))) {
			REAL(cuMemFree_v2)(*address);
			*address = 0;
			result = CUDA_OUT_OF_MEMORY;
		}
	}
	return registry_allocated(result, e);
}

int cuMemFree_v2(uint64_t address) {
	struct entry *e = registry_take(POINTER, address);
	int result = REAL(cuMemFree_v2)(address);
	if (!e)
		pools_refresh(); // It may have been a pool's.
	return registry_freed(result, e);
}

// These take plain allocations too. What came from a pool stays charged to the pool.
int cuMemFreeAsync(uint64_t address, void *stream) {
	struct entry *e = registry_take(POINTER, address);
	return registry_freed(REAL(cuMemFreeAsync)(address, stream), e);
}

int cuMemFreeAsync_ptsz(uint64_t address, void *stream) {
	struct entry *e = registry_take(POINTER, address);
	return registry_freed(REAL(cuMemFreeAsync_ptsz)(address, stream), e);
}
