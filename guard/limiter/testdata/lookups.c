// A program that isn't linked to CUDA. It prints what its lookups find.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static void try(const char *where, void *handle, const char *symbol) {
	void *found = dlsym(handle, symbol);
	printf("%s %s: found=%d error=%d\n", where, symbol, found != NULL, dlerror() != NULL);
}

static void without_cuda(void) {
	void *layer = dlopen("liblayer1.so", RTLD_NOW | RTLD_LOCAL);
	printf("own scope: %d\n", ((int (*)(void))dlsym(layer, "finds_itself"))());
	printf("layers: %d\n", ((int (*)(int))dlsym(layer, "layers"))(0));
	try("next", RTLD_NEXT, "puts");
	try("default", RTLD_DEFAULT, "cuMemAlloc_v2");
	try("program", dlopen(NULL, RTLD_NOW), "cuGetProcAddress");
	try("layer", layer, "cuMemAlloc_v2");
	printf("driver loaded: %d\n", dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL);
}

static void with_cuda(void) {
	typedef int allocator(uint64_t *, size_t);
	void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), *function;
	uint64_t address;
	try("driver", driver, "cuMemAlloc_v2");
	try("driver", driver, "cuMemCreate");
	int (*lookup)(const char *, void **, int, uint64_t) = dlsym(driver, "cuGetProcAddress");
	printf("dlsym: %d\n", ((allocator *)dlsym(driver, "cuMemAlloc_v2"))(&address, SIZE_MAX));
	lookup("cuMemAlloc", &function, 12000, 0);
	printf("lookup: %d\n", ((allocator *)function)(&address, SIZE_MAX));
	lookup("cuMemAlloc", &function, 99000, 0);
	printf("future: %d\n", ((allocator *)function)(&address, SIZE_MAX));

	Dl_info info;
	lookup("cuLaunchKernel", &function, 12000, 0);
	dladdr(function, &info);
	printf("launch: %s %d\n", strrchr(info.dli_fname, '/') + 1, function == dlsym(driver, "cuLaunchKernel"));
}

int main(int argc, char **argv) {
	if (argc > 1 && strcmp(argv[1], "cuda") == 0)
		with_cuda();
	else
		without_cuda();
	return 0;
}
