// What the parts of libcuda.so.1 share.
#pragma once

#include "cuda.h"

struct context {
	int ordinal;
	_Atomic bool active;
	int retained;
};

extern _Thread_local struct context *current;

bool initialized(void);
bool is_device(int ordinal);

#define REQUIRE(condition, error) \
	do { \
		if (!(condition)) \
			return error; \
	} while (0)
#define REQUIRE_INIT() REQUIRE(initialized(), CUDA_NOT_INITIALIZED)
#define REQUIRE_DEVICE(ordinal) \
	REQUIRE_INIT(); \
	REQUIRE(is_device(ordinal), CUDA_INVALID_DEVICE)
#define REQUIRE_CONTEXT() \
	REQUIRE_INIT(); \
	REQUIRE(current && current->active, CUDA_INVALID_CONTEXT)

// take and give_back move a device's memory; an ordinal of -1 is the host, which has no end.
int take(int ordinal, uint64_t bytes);
void give_back(int ordinal, uint64_t bytes);

// new_addresses reserves a range that is never given out again.
uint64_t new_addresses(uint64_t bytes);
void free_context_memory(const struct context *context);
// pool_free is false for an address that is no pool's.
bool pool_free(uint64_t address);
// pools_shrink releases cached memory, all or what is over each threshold, and says whether there was any.
bool pools_shrink(bool all);
