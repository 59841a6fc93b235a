// The peak is the library's count plus what only samples show. While the card's used memory moves just
// as the count does, the last sample stands. Otherwise a process that may be at a new peak waits for another.
// Memory that the driver takes and gives back by itself, between two allocations or frees, goes unnoticed.
#include "peak.h"

#include <stdatomic.h>

// A sample measures nothing if another thread or process allocates during it.
enum { MOST_TRIES = 6 };

struct reading {
	struct total total;
	int64_t unseen, card;
};

static struct reading read_now(const struct budget *b, const struct gpu *gpu, const struct account *a, enum moment moment) {
	int64_t card = moment == MOMENT_EXIT ? -1 : account_read_card(a);
	return (struct reading){budget_total(b, gpu), gpu->unseen, card};
}

static int64_t known(struct reading r) { return r.total.firm + r.unseen; }

// members changes whenever a process joins or ends, since no ticket is given twice.
static int64_t members(const struct counters *counters) {
	uint64_t sum = 1;
	for (int64_t slot = 0; slot < counters->slot_count && slot < MAX_SLOTS; slot++)
		sum += (uint64_t)counters->owners[slot] * (uint64_t)counters->owners[slot];
	return sum;
}

// drift is how much more of the card is in use than the last sample and the count explain.
static int64_t drift(const struct peak *p, struct reading r) {
	int64_t counted = r.card - p->others - r.unseen;
	if (r.card < 0 || (counted >= r.total.firm && counted <= r.total.held))
		return 0;
	return counted - (counted < r.total.firm ? r.total.firm : r.total.held);
}

static int64_t at_most(const struct peak *p, struct reading r) {
	int64_t change = drift(p, r);
	return known(r) + (change > 0 ? change : 0);
}

static bool measure(struct peak *p, const struct budget *b, struct gpu *gpu, const struct account *a, enum moment moment, bool needed) {
	struct high_water *mark = budget_high_water(b, gpu);
	for (int tries = 0; tries < MOST_TRIES && (needed || b->counters->optional_ok) && budget_sampled(b, gpu, p->missed); tries++) {
		int64_t who = p->asked = members(b->counters);
		struct reading before = read_now(b, gpu, a, moment);
		int64_t number = budget_request_sample(b);
		if (!budget_await_sample(b, gpu, number))
			p->missed = number;
		if (gpu->reconciled < number)
			break;
		budget_reap(b);
		struct reading after = read_now(b, gpu, a, moment);
		if (mark->steady < number || after.total.firm != before.total.firm || members(b->counters) != who)
			continue;
		raise_to(&mark->bytes, known(after));
		int64_t card = before.card < after.card ? before.card : after.card; // The lower can hide no growth.
		if (card >= 0)
			p->others = card - known(after);
		p->measured = who;
		return true;
	}
	return false;
}

void peak_note(struct peak *p, const struct budget *b, struct gpu *gpu, const struct account *a, enum moment moment) {
	if (!b->counters->keeps_peaks)
		return;
	struct high_water *mark = budget_high_water(b, gpu);
	struct reading r = read_now(b, gpu, a, moment);
	if (moment == MOMENT_ALLOCATION && p->asked && at_most(p, r) <= mark->bytes)
		return;

	budget_reap(b); // What an ended process held is no part of a peak.
	r.total = budget_total(b, gpu);
	int64_t who = members(b->counters);
	bool stands = moment == MOMENT_ALLOCATION && p->measured == who && drift(p, r) == 0;
	bool needed = moment == MOMENT_CONTEXT || (moment == MOMENT_ALLOCATION && p->asked != who);
	if (!stands && measure(p, b, gpu, a, moment, needed))
		return;
	// Drift may be a neighbour's, so it only casts doubt. So do the contexts, if one may have gone.
	raise_to(&mark->bytes, p->measured == who ? known(r) : r.total.firm);
	raise_to(&mark->doubted, at_most(p, r));
}
