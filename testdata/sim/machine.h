// The machine file, parsed. README.md describes every key.
#pragma once

#include "util.h"

enum {
	MAX_GPUS = 16,
	MAX_MIGS = 7,
	MAX_OUTSIDERS = 256,
	// A GPU's id is index * IDS_PER_GPU, and its MIG instances follow it.
	IDS_PER_GPU = 1 + MAX_MIGS,
	MAX_DEVICES = MAX_GPUS * IDS_PER_GPU,
	TEXT_SIZE = 160,
	UNSUPPORTED = -1,
	INIT_HANGS = -1,
};

enum { LIST_COMPUTE = 1, LIST_GRAPHICS = 2, LIST_MPS = 4 };
enum { PIDS_NAMESPACE, PIDS_HOST, PIDS_SANDBOX };
enum { CRASH_SEGV, CRASH_ABORT, CRASH_EXIT, CRASH_HEAP };
enum { MEMORY_REAL, MEMORY_ZERO, MEMORY_UNKNOWN };

typedef char text[TEXT_SIZE];

// A GPU, or a MIG instance, which starts as a copy of its GPU.
struct device {
	int id;
	int memory_id; // The first compute instance of its GPU instance, whose memory it shares; otherwise its id.
	text name, uuid, nvlink, pcie_switch, error_in, hang;
	uint64_t memory, reserved, context, overhead, rounding;
	int64_t pending_frees, managed_listed;
	int64_t speed, numa, minor, mode, persistence, mig, unified, capability;
	int64_t display, recovery, remap, ecc_errors;
	int64_t handle_error, error, hang_after;
	int64_t process_memory, process_lists, process_utilization, ghosts, accounting;
	int64_t utilization, temperature, fan, power, power_limit, pstate;
};

enum { REMAP_PENDING = 1, REMAP_FAILED = 2 };

struct outsider {
	int64_t gpu, mig, pid, lists, busy;
	uint64_t memory;
	int device;
};

struct machine {
	text version, hang, crash, mps_answers_in, mps_quirks;
	int64_t crash_by, crash_thread, mps_answers, mps_lists;
	int64_t cuda, init, pids, pid_offset, linger, linger_listed, hang_after;
	int64_t list_cost, query_cost, init_cost, init_locks;
	int gpu_count, outsider_count;
	const struct device *devices[MAX_DEVICES]; // By id; NULL where there is none.
	struct outsider outsiders[MAX_OUTSIDERS];
};

// machine_now returns the machine as the file has it now, or NULL without a
// file. Results are immutable and never freed, so any thread may keep one.
const struct machine *machine_now(void);
struct machine *machine_parse(const char *source);

static inline int gpu_index(int id) { return id / IDS_PER_GPU; }
static inline bool is_instance(int id) { return id % IDS_PER_GPU != 0; }
// What is on an instance is also on its GPU.
static inline int last_id(int id) { return is_instance(id) ? id : id + MAX_MIGS; }
static inline bool is_on(int id, int device) { return id >= device && id <= last_id(device); }
static inline uint64_t usable(const struct device *d) { return d->memory - d->reserved; }
