#include "charge.h"
#include "pool.h"

#include <stdatomic.h>
#include <stdlib.h>

// On a full card the driver empties the process's pools before it gives up, so this does too.
static bool claim(struct account *a, int64_t more, int64_t request) {
	struct denial denial;
	if (account_claim(a, more, &denial) || (pools_trim(a) && account_claim(a, more, &denial)))
		return true;
	account_note_refusal(a, request, denial);
	return false;
}

bool charge_claim(struct account *a, int64_t bytes, struct charge **out) {
	*out = NULL;
	if (!a || bytes == 0)
		return true;
	if (!claim(a, bytes, bytes))
		return false;
	if ((*out = malloc(sizeof **out)))
		**out = (struct charge){a, bytes, 1, false};
	else
		account_add_held(a, -bytes);
	return true;
}

bool charge_resize(struct charge *c, int64_t bytes) {
	if (!c)
		return true;
	if (bytes < c->bytes)
		account_add_held(c->account, bytes - c->bytes);
	else if (bytes > c->bytes && !claim(c->account, bytes - c->bytes, c->bytes))
		return false;
	c->bytes = bytes;
	return true;
}

void charge_set_firm(struct charge *c, bool firm) {
	if (c && atomic_exchange(&c->firm, firm) != firm)
		account_add_firm(c->account, firm ? c->bytes : -c->bytes);
}

struct charge *charge_share(struct charge *c) {
	if (c)
		c->references++;
	return c;
}

void charge_drop(struct charge *c) {
	if (!c || --c->references > 0)
		return;
	charge_set_firm(c, false);
	account_add_held(c->account, -c->bytes);
	free(c);
}
