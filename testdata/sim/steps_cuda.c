// gpujob's steps that go through libcuda. None touches it before it must, so setenv and fork can come first.
#include "cuda.h"
#include "gpujob.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int ordinal;
static uint64_t *addresses;
static size_t address_count;

static void check(int result, const char *what) {
	if (result == CUDA_SUCCESS)
		return;
	const char *message = NULL;
	cuGetErrorString(result, &message);
	fail("%s: CUDA error %d: %s", what, result, message ? message : "?");
}

static int open_device(int number) {
	int device;
	check(cuInit(0), "cuInit");
	check(cuDeviceGet(&device, number), "cuDeviceGet");
	return device;
}

static void enter_context(void) {
	cuda_context context;
	check(cuDevicePrimaryCtxRetain(&context, open_device(ordinal)), "context");
	check(cuCtxSetCurrent(context), "cuCtxSetCurrent");
}

static int allocate(const char *size) {
	enter_context();
	addresses = realloc(addresses, (address_count + 1) * sizeof *addresses);
	int result = cuMemAlloc_v2(&addresses[address_count], size_of(size));
	address_count += result == CUDA_SUCCESS;
	return result;
}

static void launch(void) { check(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), "cuLaunchKernel"); }

static void print_uuid(int number) {
	unsigned char uuid[16];
	char name[256];
	int device = open_device(number);
	check(cuDeviceGetUuid(uuid, device), "cuDeviceGetUuid");
	check(cuDeviceGetName(name, sizeof name, device), "cuDeviceGetName");
	fputs(strstr(name, "MIG") ? "MIG" : "GPU", stdout);
	for (int i = 0; i < 16; i++)
		printf(i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", uuid[i]);
	putchar('\n');
}

#pragma GCC diagnostic ignored "-Wunused-parameter" // Steps share one signature.

static void device(char **args) { ordinal = number_of(args[0]); }

static void context(char **args) { enter_context(); }

static void alloc(char **args) { check(allocate(args[0]), "alloc"); }

static void try_alloc(char **args) {
	int result = allocate(args[0]);
	if (result != CUDA_OUT_OF_MEMORY)
		check(result, "try-alloc");
}

static void free_last(char **args) {
	if (address_count == 0)
		fail("free: nothing is allocated");
	check(cuMemFree_v2(addresses[--address_count]), "free");
}

static void free_all(char **args) {
	while (address_count > 0)
		free_last(args);
}

static void work(char **args) {
	enter_context();
	int64_t end = now() + duration_of(args[0]);
	do
		launch();
	while (time_left(end));
}

static void work_until(char **args) {
	enter_context();
	for (int64_t start = now(); launch(), access(args[0], F_OK) != 0;)
		keep_waiting(start, args[0]);
}

static void print_device(char **args) { print_uuid(ordinal); }

static void print_devices(char **args) {
	int count = 0, result = cuInit(0);
	if (result == CUDA_NO_DEVICE)
		return;
	check(result, "cuInit");
	check(cuDeviceGetCount(&count), "cuDeviceGetCount");
	for (int i = 0; i < count; i++)
		print_uuid(i);
}

static void print_memory(char **args) {
	size_t free_bytes, total_bytes;
	enter_context();
	check(cuMemGetInfo_v2(&free_bytes, &total_bytes), "cuMemGetInfo");
	print_size("free=", free_bytes, " ");
	print_size("total=", total_bytes, "\n");
}

const struct step cuda_steps[] = {
	{"device", "n", device},
	{"context", "", context},
	{"alloc", "s", alloc},
	{"try-alloc", "s", try_alloc},
	{"free", "", free_last},
	{"free-all", "", free_all},
	{"work", "d", work},
	{"work-until", "t", work_until},
	{"print-device", "", print_device},
	{"print-devices", "", print_devices},
	{"print-memory", "", print_memory},
	{0},
};
