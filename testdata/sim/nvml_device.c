// libnvidia-ml.so.1: the driver, and what each device is.
// OLD_DRIVER and R535 select the symbols of other releases.
#include "call.h"
#include "state.h"

#include <stdio.h>
#include <string.h>

#if defined(OLD_DRIVER)
#define DRIVER_VERSION "384.111"
#define CUDA_VERSION 9000
#elif defined(R535)
#define DRIVER_VERSION "535.54.03"
#define CUDA_VERSION 12020
#define KNOWS_RECOVERY false
#else
#define DRIVER_VERSION "580.65.06"
#define CUDA_VERSION 13000
#define KNOWS_RECOVERY true
#endif

static int copy_text(char *out, unsigned size, const char *value) {
	if (strlen(value) >= size)
		return NVML_INSUFFICIENT_SIZE;
	strcpy(out, value);
	return NVML_SUCCESS;
}

static int initialize(const char *function) {
	BEGIN(call_begin(function, NO_DEVICE));
	if (c.m->init == NVML_SUCCESS)
		init_count++;
	return c.m->init;
}

EXPORT int nvmlInit_v2(void) { return initialize(__func__); }
ALIAS(nvmlInit, nvmlInit_v2);

EXPORT int nvmlInitWithFlags(unsigned flags) {
	(void)flags;
	return initialize(__func__);
}

EXPORT int nvmlShutdown(void) {
	DRIVER_CALL();
	init_count--;
	return NVML_SUCCESS;
}

EXPORT const char *nvmlErrorString(int error) {
	switch (error) {
	case NVML_SUCCESS: return "Success";
	case NVML_UNINITIALIZED: return "Uninitialized";
	case NVML_INVALID_ARGUMENT: return "Invalid Argument";
	case NVML_NOT_SUPPORTED: return "Not Supported";
	case NVML_NO_PERMISSION: return "Insufficient Permissions";
	case NVML_NOT_FOUND: return "Not Found";
	case NVML_INSUFFICIENT_SIZE: return "Insufficient Size";
	case NVML_DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case NVML_TIMEOUT: return "Timeout";
	case NVML_GPU_IS_LOST: return "GPU is lost";
	case NVML_RESET_REQUIRED: return "GPU requires reset";
	case NVML_LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
	case NVML_ARGUMENT_VERSION_MISMATCH: return "Argument version mismatch";
	default: return "Unknown Error";
	}
}

EXPORT int nvmlSystemGetDriverVersion(char *version, unsigned size) {
	DRIVER_CALL();
	return copy_text(version, size, c.m->version[0] ? c.m->version : DRIVER_VERSION);
}

EXPORT int nvmlSystemGetCudaDriverVersion(int *version) {
	DRIVER_CALL();
	*version = c.m->cuda ? c.m->cuda : CUDA_VERSION;
	return NVML_SUCCESS;
}

EXPORT int nvmlDeviceGetCount_v2(unsigned *count) {
	DRIVER_CALL();
	*count = c.m->gpu_count;
	return NVML_SUCCESS;
}
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2);

static int give_handle(const struct device *d, nvml_handle *handle) {
	if (!d->handle_error)
		*handle = handle_of(d->id);
	return d->handle_error;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_handle *handle) {
	BEGIN(call_driver(__func__, index < MAX_GPUS ? (int)index * IDS_PER_GPU : NO_DEVICE));
	return c.d ? give_handle(c.d, handle) : NVML_INVALID_ARGUMENT;
}
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2);

EXPORT int nvmlDeviceGetHandleByUUID(const char *uuid, nvml_handle *handle) {
	DRIVER_CALL();
	for (int id = 0; id < MAX_DEVICES; id++) {
		const struct device *d = c.m->devices[id];
		// The real search also stops at a lost card that comes first.
		if (d && (equal(d->uuid, uuid) || d->handle_error == NVML_GPU_IS_LOST))
			return give_handle(d, handle);
	}
	return NVML_NOT_FOUND;
}

EXPORT int nvmlDeviceGetUUID(nvml_handle handle, char *uuid, unsigned size) {
	DEVICE_CALL(handle);
	return copy_text(uuid, size, c.d->uuid);
}

EXPORT int nvmlDeviceGetName(nvml_handle handle, char *name, unsigned size) {
	DEVICE_CALL(handle);
	return copy_text(name, size, c.d->name);
}

// FIGURE defines a query for one number, which only a whole GPU answers.
#define FIGURE(function, value, factor) \
	EXPORT int function(nvml_handle handle, unsigned *out) { \
		DEVICE_CALL(handle); \
		return give_figure(c.d, value, factor, out); \
	}

static int give_figure(const struct device *d, int64_t value, int factor, unsigned *out) {
	if (is_instance(d->id))
		return NVML_INVALID_ARGUMENT;
	if (value == UNSUPPORTED)
		return NVML_NOT_SUPPORTED;
	*out = value * factor;
	return NVML_SUCCESS;
}

FIGURE(nvmlDeviceGetIndex, gpu_index(c.d->id), 1)
FIGURE(nvmlDeviceGetMinorNumber, c.d->minor, 1)
FIGURE(nvmlDeviceGetComputeMode, c.d->mode, 1)
FIGURE(nvmlDeviceGetPersistenceMode, c.d->persistence, 1)
FIGURE(nvmlDeviceGetDisplayActive, c.d->display, 1)
FIGURE(nvmlDeviceGetFanSpeed, c.d->fan, 1)
FIGURE(nvmlDeviceGetPowerUsage, c.d->power, 1000)
FIGURE(nvmlDeviceGetEnforcedPowerLimit, c.d->power_limit, 1000)
FIGURE(nvmlDeviceGetPerformanceState, c.d->pstate, 1)

EXPORT int nvmlDeviceGetCudaComputeCapability(nvml_handle handle, int *major, int *minor) {
	DEVICE_CALL(handle);
	*major = c.d->capability / 10;
	*minor = c.d->capability % 10;
	return NVML_SUCCESS;
}

EXPORT int nvmlDeviceGetTemperature(nvml_handle handle, int sensor, unsigned *celsius) {
	DEVICE_CALL(handle);
	return sensor == 0 ? give_figure(c.d, c.d->temperature, 1, celsius) : NVML_INVALID_ARGUMENT;
}

EXPORT int nvmlDeviceGetPciInfo_v3(nvml_handle handle, struct nvml_pci *pci) {
	DEVICE_CALL(handle);
	uint8_t bus = 0x10 + 8 * gpu_index(c.d->id);
	*pci = (struct nvml_pci){.bus = bus, .device_id = 0x233010de};
	sprintf(pci->legacy_id, "0000:%02X:00.0", bus);
	sprintf(pci->id, "00000000:%02X:00.0", bus);
	return NVML_SUCCESS;
}

static int read_memory(const struct call *c, struct nvml_memory_v2 *memory) {
	if (c->d->unified)
		return NVML_NOT_SUPPORTED;
	if (c->d->mig > 0 && !is_instance(c->d->id))
		return NVML_NO_PERMISSION;
	memory->total = c->d->memory;
	memory->reserved = c->d->reserved;
	memory->free = state_free(c->d, state_usage(c->m, c->d->id));
	memory->used = usable(c->d) - memory->free;
	return NVML_SUCCESS;
}

EXPORT int nvmlDeviceGetMemoryInfo(nvml_handle handle, struct nvml_memory *memory) {
	DEVICE_CALL(handle);
	struct nvml_memory_v2 v2 = {0};
	int error = read_memory(&c, &v2);
	*memory = (struct nvml_memory){v2.total, v2.free, v2.used + v2.reserved};
	return error;
}

static bool same_group(const char *a, const char *b) { return a[0] && equal(a, b); }

static int find_peer(const struct call *c, nvml_handle handle, const struct device **peer) {
	int id = device_of(handle);
	*peer = id == NO_DEVICE ? NULL : c->m->devices[id];
	if (!*peer || is_instance(id) || is_instance(c->d->id))
		return NVML_INVALID_ARGUMENT;
	return (*peer)->handle_error;
}

EXPORT int nvmlDeviceGetTopologyCommonAncestor(nvml_handle handle, nvml_handle other, int *level) {
	DEVICE_CALL(handle);
	const struct device *peer;
	int error = find_peer(&c, other, &peer);
	if (error)
		return error;
	if (peer == c.d)
		*level = TOPOLOGY_INTERNAL;
	else if (same_group(c.d->pcie_switch, peer->pcie_switch))
		*level = TOPOLOGY_SWITCH;
	else
		*level = c.d->numa == peer->numa ? TOPOLOGY_NODE : TOPOLOGY_SYSTEM;
	return NVML_SUCCESS;
}

#ifndef OLD_DRIVER
ALIAS(nvmlSystemGetCudaDriverVersion_v2, nvmlSystemGetCudaDriverVersion);

EXPORT int nvmlDeviceGetMemoryInfo_v2(nvml_handle handle, struct nvml_memory_v2 *memory) {
	DEVICE_CALL(handle);
	if (memory->version != (sizeof *memory | 2 << 24))
		return NVML_ARGUMENT_VERSION_MISMATCH;
	return read_memory(&c, memory);
}

// The call succeeds even if no field does: each has a result of its own.
EXPORT int nvmlDeviceGetFieldValues(nvml_handle handle, int count, struct nvml_field *fields) {
	DEVICE_CALL(handle);
	for (struct nvml_field *f = fields; f < fields + count; f++) {
		f->type = VALUE_UNSIGNED_INT;
		f->result = f->id == FIELD_RECOVERY_ACTION && KNOWS_RECOVERY ? give_figure(c.d, c.d->recovery, 1, &f->number) : NVML_NOT_SUPPORTED;
	}
	return NVML_SUCCESS;
}

EXPORT int nvmlDeviceGetRemappedRows(nvml_handle handle, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
	DEVICE_CALL(handle);
	if (is_instance(c.d->id))
		return NVML_INVALID_ARGUMENT;
	if (c.d->remap == UNSUPPORTED || c.d->mig == 1)
		return NVML_NOT_SUPPORTED;
	// Rows that were remapped long ago are no fault.
	*corrected = *uncorrected = 1;
	*pending = c.d->remap == REMAP_PENDING;
	*failed = c.d->remap == REMAP_FAILED;
	return NVML_SUCCESS;
}


EXPORT int nvmlDeviceGetTotalEccErrors(nvml_handle handle, int kind, int counter, unsigned long long *count) {
	DEVICE_CALL(handle);
	unsigned errors = 0;
	int result = give_figure(c.d, c.d->ecc_errors, 1, &errors);
	// Nor are corrected errors, or those of earlier boots.
	*count = errors + (kind != ECC_UNCORRECTED || counter != ECC_VOLATILE);
	return result;
}

EXPORT int nvmlDeviceGetP2PStatus(nvml_handle handle, nvml_handle other, int capability, int *status) {
	DEVICE_CALL(handle);
	const struct device *peer;
	int error = find_peer(&c, other, &peer);
	if (error)
		return error;
	bool linked = same_group(c.d->nvlink, peer->nvlink) || (capability != P2P_INDEX_NVLINK && c.d->numa == peer->numa);
	*status = linked ? P2P_OK : P2P_NOT_SUPPORTED;
	return NVML_SUCCESS;
}

FIGURE(nvmlDeviceGetMaxMigDeviceCount, c.d->mig == UNSUPPORTED ? 0 : MAX_MIGS, 1)

EXPORT int nvmlDeviceGetMigMode(nvml_handle handle, unsigned *current, unsigned *pending) {
	DEVICE_CALL(handle);
	give_figure(c.d, c.d->mig, 1, pending);
	return give_figure(c.d, c.d->mig, 1, current);
}

EXPORT int nvmlDeviceGetGpuInstanceId(nvml_handle handle, unsigned *id) {
	DEVICE_CALL(handle);
	*id = c.d->memory_id % IDS_PER_GPU;
	return is_instance(c.d->id) ? NVML_SUCCESS : NVML_NOT_SUPPORTED;
}

EXPORT int nvmlDeviceGetMigDeviceHandleByIndex(nvml_handle handle, unsigned index, nvml_handle *instance) {
	DEVICE_CALL(handle);
	if (is_instance(c.d->id) || index >= MAX_MIGS)
		return NVML_INVALID_ARGUMENT;
	if (c.d->mig <= 0)
		return NVML_NOT_SUPPORTED;
	const struct device *d = c.m->devices[c.d->id + 1 + index];
	return d ? give_handle(d, instance) : NVML_NOT_FOUND;
}
#endif
