// The part of NVML's binary interface that the simulator speaks.
#pragma once

#include <stdint.h>

enum {
	NVML_SUCCESS = 0,
	NVML_UNINITIALIZED = 1,
	NVML_INVALID_ARGUMENT = 2,
	NVML_NOT_SUPPORTED = 3,
	NVML_NO_PERMISSION = 4,
	NVML_NOT_FOUND = 6,
	NVML_INSUFFICIENT_SIZE = 7,
	NVML_DRIVER_NOT_LOADED = 9,
	NVML_TIMEOUT = 10,
	NVML_GPU_IS_LOST = 15,
	NVML_RESET_REQUIRED = 16,
	NVML_LIB_RM_VERSION_MISMATCH = 18,
	NVML_ARGUMENT_VERSION_MISMATCH = 25,
	NVML_UNKNOWN = 999,
};

enum { MODE_DEFAULT = 0, MODE_PROHIBITED = 2, MODE_EXCLUSIVE = 3 };
enum { TOPOLOGY_INTERNAL = 0, TOPOLOGY_SWITCH = 10, TOPOLOGY_NODE = 40, TOPOLOGY_SYSTEM = 50 };
enum { ECC_UNCORRECTED = 1 };
enum { ECC_VOLATILE = 0 };
enum { FIELD_RECOVERY_ACTION = 230 };
enum { VALUE_UNSIGNED_INT = 1 };
enum { P2P_INDEX_NVLINK = 2 };
enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };

#define NO_INSTANCE UINT32_MAX

typedef const void *nvml_handle;

struct nvml_memory {
	uint64_t total, free, used;
};

struct nvml_memory_v2 {
	uint32_t version;
	uint64_t total, reserved, free, used;
};

struct nvml_pci {
	char legacy_id[16];
	uint32_t domain, bus, device, device_id, subsystem_id;
	char id[32]; // Only in v3.
};

struct nvml_field {
	uint32_t id, scope;
	int64_t time, latency;
	uint32_t type, result;
	union {
		uint32_t number;
		uint64_t widest;
	};
};

struct nvml_utilization {
	uint32_t gpu, memory;
};

struct nvml_sample {
	uint32_t pid;
	uint64_t time;
	uint32_t sm, memory, encoder, decoder;
};

struct nvml_accounting {
	uint32_t gpu, memory;
	uint64_t most_bytes, milliseconds, started;
	uint32_t running, reserved[5];
};

// Each version of a process list's entry is a prefix of this.
struct nvml_process {
	uint32_t pid;
	uint64_t bytes;
	uint32_t gpu_instance, compute_instance; // From v2.
	uint64_t protected_bytes;                // Only in 535.54.03's v3.
};

enum { PROCESS_V1_SIZE = 16, PROCESS_V2_SIZE = 24, PROCESS_R535_SIZE = 32 };
