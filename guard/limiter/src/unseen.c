#include "unseen.h"
#include "clock.h"

#include <stdlib.h>

// unexplained is how much more of the card is in use than the counters explain. It is a neighbour's doing,
// or that of a context, module or graph of the job's, and only a sample can say which.
static int64_t unexplained(const struct unseen *u, const struct gpu *gpu, struct total total, int64_t card) {
	int64_t counted = card - u->others - gpu->unseen;
	if (card < 0 || (counted >= total.firm && counted <= total.held))
		return 0;
	return counted - (counted < total.firm ? total.firm : total.held);
}

// One that is not needed is left out once the job has had its share of the driver's time.
static void sample(struct unseen *u, const struct budget *b, const struct gpu *gpu, struct total total, int64_t card, bool needed) {
	if ((!needed && !b->counters->optional_ok) || !budget_sampled(b, gpu, u->missed))
		return;
	u->modules = 0;
	int64_t number = budget_request_sample(b);
	if (!budget_await_sample(b, gpu, number))
		u->missed = number;
	else if (card >= 0)
		u->others = card - total.firm - gpu->unseen;
	u->measured = true;
}

bool unseen_before_claim(struct unseen *u, const struct budget *b, const struct gpu *gpu, int64_t card, int64_t bytes) {
	int64_t most = budget_limit(b, gpu) - bytes;
	struct total total = budget_total(b, gpu);
	if (total.held + gpu->unseen > most) {
		budget_reap(b);
		total = budget_total(b, gpu);
	}
	int64_t spare = most - total.held - gpu->unseen, change = unexplained(u, gpu, total, card);
	if (spare >= 0) {
		// A program that took all its room at once would otherwise be over by the size of its context.
		bool needed = u->modules > spare || (!u->measured && (card < 0 || change > spare));
		if (needed || !u->measured || llabs(change) > spare)
			sample(u, b, gpu, total, card, needed);
	} else if (total.held > most) { // No sample can save it, but the refusal should have the right figures.
		if (!u->measured || u->modules)
			sample(u, b, gpu, total, card, false);
	} else if (change != 0 || u->modules || now() >= u->next_check) { // A neighbour's change can hide the job's.
		sample(u, b, gpu, total, card, change <= spare || u->modules);
		u->next_check = now() + SECOND;
	}
	return spare >= 0;
}

void unseen_before_report(struct unseen *u, const struct budget *b, const struct gpu *gpu, int64_t card) {
	budget_reap(b);
	struct total total = budget_total(b, gpu);
	bool needed = !u->measured || u->modules;
	if (needed || unexplained(u, gpu, total, card) != 0)
		sample(u, b, gpu, total, card, needed);
}
