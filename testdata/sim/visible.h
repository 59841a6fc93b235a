// Which devices CUDA shows a process, by CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER.
#pragma once

#include "machine.h"

// visible_devices fills `out` in the order of CUDA's ordinals and returns the count.
int visible_devices(const struct machine *m, const struct device *out[MAX_DEVICES]);
