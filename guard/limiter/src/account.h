// This process's memory on one CUDA device, in the budget of every vramrun that it runs under.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct account;

// Which budget turned a claim down, and what it had in use.
struct denial {
	int level;
	int64_t used;
};

// limiting is false until the process has joined a budget, and in a child forked after that.
bool limiting(void);

// These return NULL where no limit applies, or none can be held.
struct account *account_of(int device);
struct account *account_current(void **context);

int64_t account_limit(const struct account *a);
int64_t account_room(struct account *a);

bool account_claim(struct account *a, int64_t bytes, struct denial *denial);
// The program's request failed at the limit; or succeeded, which may make good an earlier one.
void account_note_refusal(struct account *a, int64_t bytes, struct denial denial);
void account_note_success(struct account *a, int64_t bytes);

// books.h says what held and firm are.
void account_add_held(struct account *a, int64_t bytes);
void account_add_firm(struct account *a, int64_t bytes);

// accounts_lost_context says that memory which only samples can see has gone.
void accounts_lost_context(void);

// Sizes saturate far above any GPU and far below overflow.
#define MOST_BYTES (INT64_C(1) << 56)

static inline int64_t bounded(uint64_t bytes) { return bytes < MOST_BYTES ? (int64_t)bytes : MOST_BYTES; }

static inline int64_t product(uint64_t a, uint64_t b) {
	uint64_t result;
	return __builtin_mul_overflow(a, b, &result) ? MOST_BYTES : bounded(result);
}

static inline int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }
