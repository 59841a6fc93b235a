// libcuda.so.1: cuGetProcAddress.
#include "driver.h"

static const struct cuda_function functions[] = {CUDA_FUNCTIONS(DESCRIBE)};

int cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags, int *status) {
	enum { FOUND, NO_SUCH_NAME, TOO_OLD } outcome = NO_SUCH_NAME;
	REQUIRE(name && address && flags <= PER_THREAD, CUDA_INVALID_VALUE);
	*address = NULL;
	for (const struct cuda_function *f = functions; f < functions + COUNT(functions); f++) {
		if (!equal(f->name, name) || (f->flag == PER_THREAD && flags != PER_THREAD))
			continue;
		if (f->version <= version)
			*address = f->address;
		outcome = *address ? FOUND : TOO_OLD;
	}
	if (status)
		*status = outcome;
	return CUDA_SUCCESS;
}

int cuGetProcAddress(const char *name, void **address, int version, uint64_t flags) {
	int result = cuGetProcAddress_v2(name, address, version, flags, NULL);
	return result == CUDA_SUCCESS && !*address ? CUDA_NOT_FOUND : result;
}
