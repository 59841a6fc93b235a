#include "driver.h"

#include <dlfcn.h>

#define HOOK(symbol, name, version, flag, ...) {#symbol, #name, version, flag, symbol},
const struct hook hooks[HOOK_COUNT] = {HOOKS(HOOK)};

#define SYMBOL(symbol, ...) #symbol,
static const char *const symbols[] = {HOOKS(SYMBOL) HELPERS(SYMBOL)};

static void *_Atomic functions[FUNCTION_COUNT];
static _Atomic bool resolved;

// Racing threads store the same values. A mutex here could deadlock with the loader's.
static bool resolve(int flags) {
	if (resolved)
		return true;
	// Not RTLD_NEXT, which misses a driver that was opened with RTLD_LOCAL. The handle stays open.
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY | flags);
	for (int id = 0; driver && id < FUNCTION_COUNT; id++)
		functions[id] = real_dlsym(driver, symbols[id]);
	dlerror(); // What an older driver lacks is not the program's error.
	if (driver)
		resolved = true;
	return driver;
}

void *driver_loaded(enum function id) { return resolve(RTLD_NOLOAD) ? functions[id] : NULL; }

static int missing(void) { return CUDA_NOT_FOUND; }

void *driver_function(enum function id) {
	void *function = functions[id];
	if (function)
		return function;
	// With no driver loaded, the call was meant for a stub that loads it on demand.
	if (!resolve(RTLD_NOLOAD) && (function = real_dlsym(RTLD_NEXT, symbols[id])))
		return function;
	return resolve(0) && functions[id] ? functions[id] : (void *)missing;
}
