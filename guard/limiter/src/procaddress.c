// Hands out hooks through cuGetProcAddress, which is how the CUDA runtime finds the driver's functions.
#include "driver.h"

#include <string.h>

// The driver says which variant it chose: the one that it also gives for the hook's own
// version and flag. So a variant newer than this library never gets a hook of the wrong type.
static bool stands_for(int id, void *function) {
	const struct hook *hook = &hooks[id];
	void *real = driver_loaded(id), *same = NULL;
	if (!real || function == real)
		return real;
	return REAL(cuGetProcAddress)(hook->name, &same, hook->version, hook->flag) == CUDA_SUCCESS && same == function;
}

static int substitute(int result, const char *name, void **function) {
	if (result != CUDA_SUCCESS || !name || !function || !*function)
		return result;
	for (int id = 0; id < HOOK_COUNT; id++) {
		if (strcmp(name, hooks[id].name) == 0 && stands_for(id, *function)) {
			*function = hooks[id].function;
			break;
		}
	}
	return result;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
	return substitute(REAL(cuGetProcAddress)(name, function, version, flags), name, function);
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
	return substitute(REAL(cuGetProcAddress_v2)(name, function, version, flags, status), name, function);
}
