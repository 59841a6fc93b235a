// The file that a job's processes and its vramrun all map. ../counters.go mirrors it.
//
// Nobody ever locks it, so nobody who is killed or stopped can hold up the rest. There is
// no total that could fall out of step: each process writes its own usage, and readers add up.
#pragma once

#include <stdint.h>

#define COUNTERS_MAGIC INT64_C(0x76726c696d000002) // Ends in the version of this layout, which nested vramruns must share.

// A process that uses CUDA takes a slot. Any beyond MAX_SLOTS at once is left to polling.
enum { MAX_GPUS = 63, MAX_SLOTS = 256, KEPT_REFUSALS = 8 };

#define NO_LIMIT (INT64_C(1) << 62) // The limit of a GPU on which memory is only counted.

typedef _Atomic int64_t word;

// One process's bytes on one GPU.
struct usage {
	word pending; // Asked for, in a race that is not yet decided.
	word held;    // Granted: from before the driver allocates until after it frees.
	word firm;    // The part that the driver surely has: from after it allocates until before it frees.
};

struct refusal {
	word number; // From 1; 0 while the rest is being written.
	word bytes, held, pid;
};

struct gpu {
	word key; // A hash of the UUID; 0 in a free entry.
	word uuid[2];
	word limit;        // 0 for the counters' other_limit.
	word generation;   // A claim wins by raising this from the value that it had before the sum.
	word peak, trough; // The most held, and the least firm, since the sample began.
	word unseen;       // What the samples show beyond the processes' usage.
	word reconciled;   // The sample that unseen is from.
	word refused;
	word unmet; // Processes that have been granted nothing since their last refusal.
	struct refusal refusals[KEPT_REFUSALS];
	struct usage usage[MAX_SLOTS];
};

// The most that the job has held on one GPU.
struct high_water {
	word bytes;
	word doubted; // The most that it may have held at a moment that no sample could measure.
	word steady;  // The latest sample during which the count stood still, so that unseen is exact.
};

struct counters {
	word magic, other_limit;
	word timeout;  // Nanoseconds that a process may wait for a sample.
	word samples;  // How many have begun.
	word wanted;   // The latest that a process has asked for. vramrun waits on it, as a futex.
	word tickets, slot_count;
	// A slot counts while it has a ticket, and is alive while its byte of the file is locked.
	word owners[MAX_SLOTS];
	struct gpu gpus[MAX_GPUS];
	word optional_ok; // vramrun can afford a sample that a process could do without.
	word answered;    // The latest sample that was taken on request, and has ended.
	word survived;    // How many of the GPUs' unmet have exited with 0, or long after the refusal.
	word managed;     // The PID of a process that has used managed memory.
	word keeps_peaks; // vramrun wants the high-water marks, which go by the GPUs' places.
	struct high_water high_water[MAX_GPUS];
};
