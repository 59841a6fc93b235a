// One of a chain of libraries, built with -DLAYER=N, that each pass a call to the next.
#include <dlfcn.h>
#include <stdlib.h>

int layers(int depth) {
	int (*next)(int) = (int (*)(int))dlsym(RTLD_NEXT, "layers");
	if (depth > 5)
		abort(); // RTLD_NEXT has lost its caller.
	return LAYER + 10 * (next ? next(depth + 1) : 0);
}

int private_to_layer(void) { return LAYER; }

// RTLD_DEFAULT includes the caller's own scope, even if it was opened with RTLD_LOCAL.
int finds_itself(void) { return dlsym(RTLD_DEFAULT, "private_to_layer") != NULL; }
