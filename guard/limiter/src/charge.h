// One allocation's bytes, from the claim until the last reference to it goes.
#pragma once

#include "account.h"

struct charge {
	struct account *account;
	int64_t bytes;
	_Atomic int references;
	_Atomic bool firm;
};

// charge_claim returns false if the limit refuses. Otherwise *out is the charge, or NULL if there
// is nothing to count; the functions below take either.
bool charge_claim(struct account *a, int64_t bytes, struct charge **out);
// charge_resize corrects an estimate before the charge is firm, and returns false if the limit refuses.
bool charge_resize(struct charge *c, int64_t bytes);
void charge_set_firm(struct charge *c, bool firm);
struct charge *charge_share(struct charge *c);
void charge_drop(struct charge *c);
