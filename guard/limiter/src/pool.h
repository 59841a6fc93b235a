// Memory pools. A pool keeps what is freed, so its charge is what it has reserved, not what is in use.
#pragma once

#include "account.h"

// pool_note says which device a pool takes its memory from; -1 for none. The first word on a pool stands.
void pool_note(void *pool, int device);
// pool_forget is for a pool that is about to be destroyed. It returns the device, for pool_note if that fails.
// The pool's live allocations outlast it, and only samples show them then.
int pool_forget(void *pool);

// pool_allocate makes the driver call, unless the pool would have to grow past the limit.
struct pool_request {
	int (*call)(const struct pool_request *);
	uint64_t *address;
	size_t bytes;
	void *pool, *stream;
	void *explicit_stream; // The same stream, in a form that means the same to every variant of a function.
};
int pool_allocate(const struct pool_request *r);

// pools_refresh gives back what the pools have released.
void pools_refresh(void);
// pools_claim is account_claim, but does what the driver does on a full card before it gives up:
// it empties the process's pools, and waits for its pending frees.
bool pools_claim(struct account *a, int64_t bytes, struct denial *denial);
