// The ways in which gpujob takes memory. README.md lists them.
#pragma once

#include "cuda.h"

struct allocation {
	struct allocation *next;
	const struct kind *kind;
	int ordinal;
	uint64_t bytes, address, handle;
	void *object;
};

struct kind {
	const char *name;
	int (*allocate)(struct allocation *), (*release)(struct allocation *);
	bool without_context;
};

// The first is the default.
extern const struct kind kinds[];

const struct kind *kind_named(const char *name);

// own_pool is the pool behind the kind "pool", made at first use.
cuda_pool own_pool(int ordinal);
int destroy_own_pool(int ordinal);
