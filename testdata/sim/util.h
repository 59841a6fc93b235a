// Small helpers, and the files of $VRAMSIM_DIR, which every user must be able to write.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define PRINTF(n) __attribute__((format(printf, n, n + 1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)
#define MILLISECOND INT64_C(1000)
#define SECOND INT64_C(1000000)

_Noreturn void die(const char *format, ...) PRINTF(1);
bool equal(const char *a, const char *b);

// Times are microseconds since the epoch, as in NVML's samples.
int64_t now(void);
void nap(int64_t duration);

bool parse_number(const char *text, int64_t *number);
bool parse_size(const char *text, uint64_t *bytes);
bool parse_duration(const char *text, int64_t *duration);

// sim_gone is true once the test that owned $VRAMSIM_DIR has removed it.
bool sim_gone(void);
// Descriptors are close-on-exec, and -1 on failure. sim_create opens for
// writing, first making the file with `size` bytes if it is missing.
int sim_open(const char *name, int flags);
int sim_create(const char *name, int flags, size_t size);
void sim_mkdir(const char *name);
// sim_log appends to a file in one write; without `create`, only if it exists.
void sim_log(const char *name, bool create, const char *format, ...) PRINTF(3);
