// client MODE COUNT BYTES: tight loops on instant.c. It exits 1 if an allocation fails.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuMemAlloc_v2(uint64_t *, size_t), cuMemFree_v2(uint64_t), cuLaunchKernel(void);

static long count;
static size_t bytes;

static uint64_t allocate(void) {
	uint64_t address;
	if (cuMemAlloc_v2(&address, bytes) != 0)
		exit(1);
	return address;
}

static void *churn(void *unused) {
	for (long i = 0; i != count; i++)
		cuMemFree_v2(allocate());
	return unused;
}

static void say_ready(void) {
	puts("ready");
	fflush(stdout);
}

int main(int argc, char **argv) {
	if (argc != 4)
		return 2;
	count = atol(argv[2]);
	bytes = atoll(argv[3]);
	if (strcmp(argv[1], "churn") == 0) {
		churn(NULL);
	} else if (strcmp(argv[1], "launch") == 0) {
		allocate();
		while (count--)
			cuLaunchKernel();
	} else if (strcmp(argv[1], "threads") == 0) { // Eight churn; a count of -1 is for ever.
		pthread_t threads[8];
		cuMemFree_v2(allocate());
		for (int i = 0; i < 8; i++)
			pthread_create(&threads[i], NULL, churn, NULL);
		say_ready();
		for (int i = 0; i < 8; i++)
			pthread_join(threads[i], NULL);
	} else if (strcmp(argv[1], "hold") == 0) { // Until stdin closes.
		allocate();
		say_ready();
		getchar();
	} else if (strcmp(argv[1], "many") == 0) { // Twice, so that a lost free shows.
		uint64_t *addresses = calloc(count, sizeof *addresses);
		for (int round = 0; round < 2; round++) {
			for (long i = 0; i < count; i++)
				addresses[i] = allocate();
			for (long i = 0; i < count; i++)
				cuMemFree_v2(addresses[i]);
		}
		free(addresses);
	} else {
		return 2;
	}
	return 0;
}
