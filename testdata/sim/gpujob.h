// gpujob: a scripted GPU job. README.md lists the steps.
#pragma once

#include "util.h"

struct step {
	const char *name;
	// One letter an argument: t text, n number, s size, d seconds, k signal, g GPU, r route,
	// a kind of allocation, [ a block of steps.
	const char *arguments;
	void (*run)(char **args);
};

// Each table ends with an empty step.
extern const struct step cuda_steps[], process_steps[], inspect_steps[];

// run_steps runs up to the end of the script, or of the block that it starts in.
void run_steps(char **words);
_Noreturn void fail(const char *format, ...) PRINTF(1);
// check fails the job unless a CUDA call succeeded.
void check(int result, const char *what);

// Arguments have been checked before any step runs.
int64_t number_of(const char *word);
uint64_t size_of(const char *word);
int64_t duration_of(const char *word);
int signal_of(const char *word);
int device_id_of(const char *word);

// These pace a loop, and end the process once the test is over. A wait also
// ends it at a deadline; `what` names the event in the message.
bool time_left(int64_t end);
void keep_waiting(int64_t start, const char *what);
void print_size(const char *before, uint64_t bytes, const char *after);
