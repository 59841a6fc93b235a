// gpujob's steps that read the simulator's own books, past every quirk of NVML and without a context.
#include "gpujob.h"
#include "state.h"

#include <stdio.h>

static struct usage usage_of(const char *gpu) {
	const struct machine *m = machine_now();
	if (!m || !m->devices[device_id_of(gpu)])
		fail("the machine has no GPU %s", gpu);
	return state_usage(m, device_id_of(gpu));
}

static void await_used(char **args) {
	for (int64_t start = now(); usage_of(args[0]).used < size_of(args[1]);)
		keep_waiting(start, "the GPU to fill");
}

static void await_free(char **args) {
	struct usage usage;
	for (int64_t start = now(); usage = usage_of(args[0]), usage.dynamic > 0 || usage.contexts > 0;)
		keep_waiting(start, "the GPU to empty");
}

static void print_used(char **args) { print_size("", usage_of(args[0]).used, "\n"); }

static void print_high_water(char **args) {
	uint64_t used = usage_of(args[0]).used;
	struct usage mark = state_high_water(device_id_of(args[0]));
	print_size("used=", mark.used > used ? mark.used : used, " ");
	printf("contexts=%d\n", mark.contexts);
}

const struct step inspect_steps[] = {
	{"await-used", "gs", await_used},
	{"await-free", "g", await_free},
	{"print-used", "g", print_used},
	{"print-high-water", "g", print_high_water},
	{0},
};
