// Reports the limit as the size of the GPU, so that programs fit themselves in.
#include "account.h"
#include "driver.h"
#include "pool.h"

static void cap(size_t *bytes, int64_t most) {
	if (*bytes > (size_t)most)
		*bytes = most;
}

int cuDeviceTotalMem_v2(size_t *total, int device) {
	int result = REAL(cuDeviceTotalMem_v2)(total, device);
	struct account *a = result == CUDA_SUCCESS && total ? account_of(device) : NULL;
	if (a)
		cap(total, account_limit(a));
	return result;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
	void *context;
	int result = REAL(cuMemGetInfo_v2)(available, total);
	struct account *a = result == CUDA_SUCCESS ? account_current(&context) : NULL;
	if (a && total)
		cap(total, account_limit(a));
	if (a && available) {
		pools_refresh();
		cap(available, account_room(a));
	}
	return result;
}
