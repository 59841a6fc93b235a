// The addresses and handles by which the program holds its charges.
//
// An entry is taken out before the driver frees it, since another thread may be given the same
// address at once, and is put back if the driver fails. No lock is held across a driver call.
#pragma once

#include "charge.h"

enum kind { POINTER, ARRAY, HANDLE, MAPPING };

struct entry {
	enum kind kind;
	uint64_t key;
	struct charge *charge; // NULL for a mapping of memory that isn't counted.
	void *context;         // Whose end frees it, if any.
	uint64_t length;       // Of a mapping.
	struct entry *next;
};

// registry_allocated ends an allocation that the driver answered with result, and returns that.
int registry_allocated(int result, struct entry entry);
// registry_add takes over one reference to the entry's charge.
void registry_add(struct entry entry);

// These return a new reference to a charge, or NULL.
struct charge *registry_share_handle(uint64_t handle);
struct charge *registry_share_mapped(uint64_t address);

// These take out a list of entries, which goes to registry_freed with the driver's answer.
struct entry *registry_take(enum kind kind, uint64_t key);
struct entry *registry_take_mappings(uint64_t address, uint64_t length);
struct entry *registry_take_context(void *context);
int registry_freed(int result, struct entry *list);
