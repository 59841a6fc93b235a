#include "route.h"
#include "gpujob.h"

#include <dlfcn.h>

static const struct cuda_function functions[] = {CUDA_FUNCTIONS(DESCRIBE)};

static void *linked(const struct cuda_function *f) { return f->address; }

static void *in_driver(const char *symbol) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol); }

static void *by_dlsym(const struct cuda_function *f) { return in_driver(f->symbol); }

static void *by_first_lookup(const struct cuda_function *f) {
	void *address;
	__typeof__(cuGetProcAddress) *lookup = in_driver("cuGetProcAddress");
	check(lookup(f->name, &address, 11080, 0), f->name);
	return address;
}

// As the CUDA runtime does it: dlsym once, then even the lookup is looked up.
static void *by_lookup(const struct cuda_function *f) {
	void *address;
	__typeof__(cuGetProcAddress_v2) *lookup = in_driver("cuGetProcAddress_v2");
	check(lookup("cuGetProcAddress", &address, 12000, 0, NULL), "cuGetProcAddress");
	lookup = address;
	check(lookup(f->name, &address, f->version, route->flag, NULL), f->name);
	return address;
}

static const struct route routes[] = {
	{"linked", linked, LEGACY},
	{"linked-ptsz", linked, PER_THREAD},
	{"dlsym", by_dlsym, LEGACY},
	{"dlsym-ptsz", by_dlsym, PER_THREAD},
	{"proc-address-v1", by_first_lookup, LEGACY},
	{"proc-address", by_lookup, LEGACY},
	{"ptsz", by_lookup, PER_THREAD},
};

const struct route *route = routes;

const struct route *route_named(const char *name) {
	for (size_t i = 0; i < COUNT(routes); i++)
		if (equal(routes[i].name, name))
			return &routes[i];
	return NULL;
}

void *route_find(const char *symbol) {
	const struct cuda_function *f = functions, *last = functions + COUNT(functions) - 1;
	while (!equal(f->symbol, symbol))
		f++;
	if (route->flag == PER_THREAD && f < last && f[1].flag == PER_THREAD)
		f++;
	void *address = route->find(f);
	if (!address)
		fail("%s was not found", f->symbol);
	return address;
}
