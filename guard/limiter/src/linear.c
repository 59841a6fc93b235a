// Plain, pitched and managed allocations.
// Host memory and imported memory are not counted.
#include "driver.h"
#include "pool.h"
#include "registry.h"

enum { USUAL_PITCH = 512 };

static int allocated(int result, struct entry e, uint64_t *address, int64_t bytes) {
	if (result == CUDA_SUCCESS && e.charge) {
		e.key = *address;
		if (!charge_settle(e.charge, bytes)) {
			REAL(cuMemFree_v2)(*address);
			*address = 0;
			result = CUDA_OUT_OF_MEMORY;
		}
	}
	return registry_allocated(result, e);
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
	struct entry e = {.kind = POINTER};
	if (address && !charge_claim(account_current(&e.context), bounded(bytes), &e.charge))
		return CUDA_OUT_OF_MEMORY;
	return allocated(REAL(cuMemAlloc_v2)(address, bytes), e, address, bounded(bytes));
}

int cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
	struct entry e = {.kind = POINTER};
	int64_t estimate = product(round_up(bounded(width), USUAL_PITCH), height);
	if (address && pitch && !charge_claim(account_current(&e.context), estimate, &e.charge))
		return CUDA_OUT_OF_MEMORY;
	if (e.charge) // The real size may be an odd one though the estimate is not.
		e.charge->card = account_read_card(e.charge->account);
	int result = REAL(cuMemAllocPitch_v2)(address, pitch, width, height, element);
	return allocated(result, e, address, result == CUDA_SUCCESS ? product(*pitch, height) : 0);
}

// The driver moves managed memory to and from the card as it likes, and NVML leaves it out, so it can't be counted.
int cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned flags) {
	int result = REAL(cuMemAllocManaged)(address, bytes, flags);
	struct account *a = result == CUDA_SUCCESS ? account_current(&(void *){NULL}) : NULL;
	if (a) {
		account_note_managed(a);
		accounts_note_granted();
	}
	return result;
}

int cuMemFree_v2(uint64_t address) {
	accounts_before_free();
	struct entry *e = registry_take(POINTER, address);
	int result = REAL(cuMemFree_v2)(address);
	if (!e)
		pools_refresh(); // It may have been a pool's.
	return registry_freed(result, e);
}
