// MPS, as files in a pipe directory, which the stand-in daemon and its clients share.
//
//   control      locked while the daemon lives
//   server       the server's PID, then the ids of the devices that it offers
//   client-PID   locked while the client lives: its PID namespace, then how it may end
#pragma once

#include "machine.h"

enum { MPS_ANSWERS_OK, MPS_ANSWERS_SLOW, MPS_ANSWERS_NEVER, MPS_ANSWERS_GARBLED, MPS_ANSWERS_DEAD };

struct mps_server {
	int pid, device_count, devices[MAX_GPUS];
};

// mps_dir is CUDA_MPS_PIPE_DIRECTORY. The default is inside $VRAMSIM_DIR, so that no test meets a real daemon.
const char *mps_dir(void);
int mps_open(const char *name, int flags);
bool mps_locked(int fd);
// mps_find is false if no daemon is running.
bool mps_find(struct mps_server *server);

// mps_connect makes the calling process a client, for as long as it lives.
void mps_connect(void);
// mps_allows applies CUDA_MPS_PINNED_DEVICE_MEM_LIMIT to what a client would hold.
bool mps_allows(const struct device *d, uint64_t bytes);
