// What live CUDA processes hold, in a file that every process maps.
//
// Each has a slot, which is alive while an open-file-description lock on its
// byte of dev/nvidiactl is held. The kernel drops that lock with the last copy
// of the descriptor, which is when the real driver frees a process's memory.
// Readers never wait: only those who take memory queue for a lock.
#pragma once

#include "machine.h"

enum { MAX_SLOTS = 1024, MAX_RECORDS = 4000 };

// One CUDA process, as seen from one device.
struct holder {
	int slot;
	int device;     // The GPU or instance that has its context; -1 for a ghost.
	bool lingering; // It has exited.
	bool client;    // Of an MPS server.
	int server;     // That server's PID, which for the server is its own; otherwise 0.
	uint64_t bytes;
	uint64_t unlisted; // Besides those: what NVML leaves out of its figure.
	int64_t busy_until;
};

struct usage {
	uint64_t used;    // All but the driver's reserve.
	uint64_t dynamic; // The part that no `process` line explains.
	int contexts;     // Of live CUDA processes.
};

// state_holders lists the processes with a context on a device and, given
// `ghosts`, those with one only elsewhere.
int state_holders(const struct machine *m, int device, bool ghosts, struct holder out[MAX_SLOTS]);
struct usage state_usage(const struct machine *m, int device);
uint64_t state_free(const struct device *d, struct usage usage);
struct usage state_high_water(int device);
// state_pid is the PID that the caller is told, or 0 if it can't see the process.
uint32_t state_pid(const struct machine *m, int slot);

// What accounting mode keeps of one process on one GPU.
struct record {
	uint32_t pid; // As the caller is told it, or 0.
	bool running;
	uint64_t most_bytes;
	int64_t started; // In microseconds since 1970.
};

// state_records lists a GPU's records, oldest first.
int state_records(const struct machine *m, int device, struct record out[MAX_RECORDS]);

enum outcome { GRANTED, NO_MEMORY, NOT_ALLOWED, NO_STATE };

// These act for the calling process, which joins once.
bool state_join(const struct machine *m, int mps_server);
bool state_open_device(const struct device *d);
enum outcome state_open_context(const struct machine *m, const struct device *d);
enum outcome state_allocate(const struct machine *m, const struct device *d, uint64_t bytes);
void state_close_context(int device);
void state_release(int device, uint64_t bytes);
// state_unlist hides bytes that the process holds from NVML's lists, or shows them again if negative.
void state_unlist(int device, int64_t bytes);
void state_mark_busy(int device);
