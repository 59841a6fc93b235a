// Which devices CUDA shows a process, by CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER.
#pragma once

#include "mps.h"

// visible_devices fills `out` in the order of CUDA's ordinals and returns the count.
// A client has only its server's devices, numbered as they are there.
int visible_devices(const struct machine *m, const struct device *out[MAX_DEVICES], const struct mps_server *server);
