// libcuda.so.1: devices and contexts.
#include "driver.h"
#include "nvml.h"
#include "state.h"
#include "visible.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner; // CUDA does not survive a fork.
static const struct device *devices[MAX_DEVICES];
static int device_count;
static struct context contexts[MAX_DEVICES];
static int context_counts[MAX_DEVICES];
_Thread_local struct context *current;

static const int results[] = {
	[GRANTED] = CUDA_SUCCESS,
	[NO_MEMORY] = CUDA_OUT_OF_MEMORY,
	[NOT_ALLOWED] = CUDA_DEVICE_UNAVAILABLE,
	[NO_STATE] = CUDA_UNKNOWN,
};

bool initialized(void) { return owner == getpid(); }

bool is_device(int ordinal) { return ordinal >= 0 && ordinal < device_count; }

const struct device *device_at(int ordinal) { return devices[ordinal]; }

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
	struct mps_server server = {0};
	bool client = mps_find(&server); // With no daemon, a program just runs without MPS.
	device_count = visible_devices(m, devices, client ? &server : NULL);
	REQUIRE(device_count > 0, CUDA_NO_DEVICE);
	REQUIRE(state_join(m, server.pid), CUDA_UNKNOWN);
	if (client)
		mps_connect();
	for (int i = 0; i < device_count; i++) {
		REQUIRE(state_open_device(devices[i]), CUDA_UNKNOWN);
		contexts[i].ordinal = i;
	}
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
	case CUDA_CAPTURE_UNSUPPORTED: *message = "operation not permitted when stream is capturing"; break;
	case CUDA_CAPTURE_INVALIDATED: *message = "operation failed due to a previous error during capture"; break;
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

static int uuid_of(unsigned char uuid[16], const struct device *d) {
	REQUIRE(d, CUDA_UNKNOWN);
	const char *digits = d->uuid + 3;
	for (int i = 0; i < 16; i++, digits += 2) {
		digits += *digits == '-';
		uuid[i] = strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
	}
	return CUDA_SUCCESS;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device) {
	REQUIRE_DEVICE(device);
	const struct machine *m = machine_now();
	return uuid_of(uuid, m ? m->devices[gpu_index(devices[device]->id) * IDS_PER_GPU] : NULL);
}

int cuDeviceGetUuid_v2(unsigned char uuid[16], int device) {
	REQUIRE_DEVICE(device);
	return uuid_of(uuid, devices[device]);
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

int take(int ordinal, uint64_t bytes) {
	if (ordinal < 0)
		return CUDA_SUCCESS;
	const struct machine *m = machine_now();
	const struct device *d = latest(m, ordinal);
	REQUIRE(d, CUDA_UNKNOWN);
	return results[state_allocate(m, d, bytes)];
}

void give_back(int ordinal, uint64_t bytes) {
	if (ordinal >= 0)
		state_release(devices[ordinal]->id, bytes);
}

// A process pays for one context on a device, however many it has there.
static int activate(struct context *context) {
	const struct machine *m = machine_now();
	const struct device *d = latest(m, context->ordinal);
	REQUIRE(d, CUDA_UNKNOWN);
	if (context->active)
		return CUDA_SUCCESS;
	enum outcome outcome = state_open_context(m, d);
	context->active = outcome == GRANTED;
	context_counts[context->ordinal] += context->active;
	return results[outcome];
}

static void deactivate(struct context *context) {
	if (!context->active)
		return;
	context->active = false;
	free_context_memory(context);
	if (--context_counts[context->ordinal] == 0)
		state_close_context(devices[context->ordinal]->id);
}

int cuDevicePrimaryCtxRetain(cuda_context *context, int device) {
	REQUIRE_DEVICE(device);
	pthread_mutex_lock(&mutex);
	int result = activate(&contexts[device]);
	contexts[device].retained += result == CUDA_SUCCESS;
	pthread_mutex_unlock(&mutex);
	REQUIRE(result == CUDA_SUCCESS, result);
	*context = &contexts[device];
	return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
	REQUIRE_DEVICE(device);
	pthread_mutex_lock(&mutex);
	bool retained = contexts[device].retained > 0;
	if (retained && --contexts[device].retained == 0)
		deactivate(&contexts[device]);
	pthread_mutex_unlock(&mutex);
	return retained ? CUDA_SUCCESS : CUDA_INVALID_CONTEXT;
}

int cuDevicePrimaryCtxReset_v2(int device) {
	REQUIRE_DEVICE(device);
	return cuCtxDestroy_v2(&contexts[device]);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
	REQUIRE_DEVICE(device);
	*flags = 0;
	*active = contexts[device].active;
	return CUDA_SUCCESS;
}

int cuCtxCreate_v2(cuda_context *context, unsigned flags, int device) {
	REQUIRE_DEVICE(device);
	REQUIRE(flags == 0, CUDA_INVALID_VALUE);
	struct context *made = malloc(sizeof *made); // Never freed: other threads may have it current.
	*made = (struct context){.ordinal = device};
	pthread_mutex_lock(&mutex);
	int result = activate(made);
	pthread_mutex_unlock(&mutex);
	if (result == CUDA_SUCCESS)
		*context = current = made;
	return result;
}

int cuCtxDestroy_v2(cuda_context context) {
	REQUIRE_INIT();
	REQUIRE(context, CUDA_INVALID_VALUE);
	pthread_mutex_lock(&mutex);
	deactivate(context);
	pthread_mutex_unlock(&mutex);
	return CUDA_SUCCESS;
}

int cuCtxDestroy(cuda_context context) { return cuCtxDestroy_v2(context); }
int cuDevicePrimaryCtxRelease(int device) { return cuDevicePrimaryCtxRelease_v2(device); }
int cuDevicePrimaryCtxReset(int device) { return cuDevicePrimaryCtxReset_v2(device); }

int cuCtxGetCurrent(cuda_context *context) {
	REQUIRE_INIT();
	*context = current;
	return CUDA_SUCCESS;
}

int cuCtxSetCurrent(cuda_context context) {
	REQUIRE_INIT();
	current = context;
	return CUDA_SUCCESS;
}

static _Thread_local cuda_context pushed_over; // The stack is one deep.

int cuCtxPushCurrent_v2(cuda_context context) {
	pushed_over = current;
	return cuCtxSetCurrent(context);
}

int cuCtxPopCurrent_v2(cuda_context *context) {
	if (context)
		*context = current;
	return cuCtxSetCurrent(pushed_over);
}

int cuCtxGetDevice(int *device) {
	REQUIRE_CONTEXT();
	*device = current->ordinal;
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
