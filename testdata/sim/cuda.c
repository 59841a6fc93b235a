// libcuda.so.1.
#include "cuda.h"
#include "nvml.h"
#include "state.h"
#include "visible.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct context {
	int ordinal;
};

struct allocation {
	struct allocation *next;
	uint64_t address, bytes;
	int device;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner; // CUDA does not survive a fork.
static const struct device *devices[MAX_DEVICES];
static int device_count;
static struct context contexts[MAX_DEVICES];
static _Thread_local struct context *current;
static struct allocation *allocations;
static uint64_t next_address = UINT64_C(0x7000) << 32;

static const int results[] = {
	[GRANTED] = CUDA_SUCCESS,
	[NO_MEMORY] = CUDA_OUT_OF_MEMORY,
	[NOT_ALLOWED] = CUDA_DEVICE_UNAVAILABLE,
	[NO_STATE] = CUDA_UNKNOWN,
};

#define REQUIRE(condition, error) \
	do { \
		if (!(condition)) \
			return error; \
	} while (0)
#define REQUIRE_INIT() REQUIRE(owner == getpid(), CUDA_NOT_INITIALIZED)
#define REQUIRE_DEVICE(ordinal) \
	REQUIRE_INIT(); \
	REQUIRE((ordinal) >= 0 && (ordinal) < device_count, CUDA_INVALID_DEVICE)
#define REQUIRE_CONTEXT() \
	REQUIRE_INIT(); \
	REQUIRE(current, CUDA_INVALID_CONTEXT)

// latest finds a device in the machine as it is now; NULL if it has been removed.
static const struct device *latest(const struct machine *m, int ordinal) {
	return m ? m->devices[devices[ordinal]->id] : NULL;
}

static int initialize(void) {
	if (owner)
		return owner == getpid() ? CUDA_SUCCESS : CUDA_NOT_INITIALIZED;
	const struct machine *m = machine_now();
	REQUIRE(m && m->init != NVML_DRIVER_NOT_LOADED && m->init != NVML_NO_PERMISSION, CUDA_NO_DEVICE);
	REQUIRE(m->init != NVML_LIB_RM_VERSION_MISMATCH, CUDA_DRIVER_MISMATCH);
	device_count = visible_devices(m, devices);
	REQUIRE(device_count > 0, CUDA_NO_DEVICE);
	REQUIRE(state_join(m), CUDA_UNKNOWN);
	for (int i = 0; i < device_count; i++)
		contexts[i].ordinal = i;
	owner = getpid();
	return CUDA_SUCCESS;
}

int cuInit(unsigned flags) {
	REQUIRE(flags == 0, CUDA_INVALID_VALUE);
	pthread_mutex_lock(&mutex);
	int result = initialize();
	pthread_mutex_unlock(&mutex);
	return result;
}

int cuGetErrorString(int error, const char **message) {
	switch (error) {
	case CUDA_SUCCESS: *message = "no error"; break;
	case CUDA_INVALID_VALUE: *message = "invalid argument"; break;
	case CUDA_OUT_OF_MEMORY: *message = "out of memory"; break;
	case CUDA_NOT_INITIALIZED: *message = "initialization error"; break;
	case CUDA_DEVICE_UNAVAILABLE: *message = "device is busy or unavailable"; break;
	case CUDA_NO_DEVICE: *message = "no CUDA-capable device is detected"; break;
	case CUDA_INVALID_DEVICE: *message = "invalid device ordinal"; break;
	case CUDA_INVALID_CONTEXT: *message = "invalid device context"; break;
	case CUDA_DRIVER_MISMATCH: *message = "driver and library do not match"; break;
	case CUDA_UNKNOWN: *message = "unknown error"; break;
	default: *message = NULL; return CUDA_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

int cuDeviceGetCount(int *count) {
	REQUIRE_INIT();
	*count = device_count;
	return CUDA_SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
	REQUIRE_DEVICE(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device) {
	REQUIRE_DEVICE(device);
	const char *digits = devices[device]->uuid + 3;
	for (int i = 0; i < 16; i++, digits += 2) {
		digits += *digits == '-';
		uuid[i] = strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
	}
	return CUDA_SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device) {
	REQUIRE_DEVICE(device);
	REQUIRE(size > 0, CUDA_INVALID_VALUE);
	snprintf(name, size, "%s", devices[device]->name);
	return CUDA_SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
	REQUIRE_DEVICE(device);
	*bytes = usable(devices[device]);
	return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRetain(cuda_context *context, int device) {
	REQUIRE_DEVICE(device);
	const struct machine *m = machine_now();
	const struct device *d = latest(m, device);
	REQUIRE(d, CUDA_UNKNOWN);
	pthread_mutex_lock(&mutex);
	enum outcome outcome = state_open_context(m, d);
	pthread_mutex_unlock(&mutex);
	REQUIRE(outcome == GRANTED, results[outcome]);
	*context = &contexts[device];
	return CUDA_SUCCESS;
}

int cuCtxSetCurrent(cuda_context context) {
	REQUIRE_INIT();
	current = context;
	return CUDA_SUCCESS;
}

int cuCtxGetDevice(int *device) {
	REQUIRE_CONTEXT();
	*device = current->ordinal;
	return CUDA_SUCCESS;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
	REQUIRE_CONTEXT();
	REQUIRE(address && bytes > 0, CUDA_INVALID_VALUE);
	const struct machine *m = machine_now();
	const struct device *d = latest(m, current->ordinal);
	REQUIRE(d, CUDA_UNKNOWN);
	enum outcome outcome = state_allocate(m, d, bytes);
	REQUIRE(outcome == GRANTED, results[outcome]);

	struct allocation *a = malloc(sizeof *a);
	pthread_mutex_lock(&mutex);
	*a = (struct allocation){allocations, next_address, bytes, d->id};
	allocations = a;
	*address = next_address;
	next_address += (bytes + 511) / 512 * 512;
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

int cuMemFree_v2(uint64_t address) {
	REQUIRE_INIT();
	pthread_mutex_lock(&mutex);
	struct allocation **link = &allocations;
	while (*link && (*link)->address != address)
		link = &(*link)->next;
	struct allocation *a = *link;
	if (a)
		*link = a->next;
	pthread_mutex_unlock(&mutex);
	REQUIRE(a, CUDA_INVALID_VALUE);
	state_release(a->device, a->bytes);
	free(a);
	return CUDA_SUCCESS;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
	REQUIRE_CONTEXT();
	const struct machine *m = machine_now();
	const struct device *d = latest(m, current->ordinal);
	REQUIRE(d, CUDA_UNKNOWN);
	if (free_bytes)
		*free_bytes = state_free(d, state_usage(m, d->id));
	if (total_bytes)
		*total_bytes = usable(d);
	return CUDA_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wunused-parameter" // No kernel runs: only the launch matters.
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra) {
	REQUIRE_CONTEXT();
	state_mark_busy(devices[current->ordinal]->id);
	return CUDA_SUCCESS;
}
