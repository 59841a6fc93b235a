// The parts of launch that Go can't do: see the process before the runtime has
// changed it, undo those changes in a child, and be the keeper.
#ifndef VRAMRUN_NATIVE_H
#define VRAMRUN_NATIVE_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>

#define LAUNCH_LAST_SIGNAL 64
#define LAUNCH_BIT(n) (UINT64_C(1) << ((n) - 1))

// inherit.c

// What our parent gave us, and so what the command is owed.
struct launch_inheritance {
	uint64_t ignored, blocked;
	struct rlimit nofile;
	int *fds;
	int nfds;
	char *words; // the command line that ps shows
	size_t words_size;
};
extern struct launch_inheritance launch_inherited;

// These bypass libc, which hides the signals that it uses for threads.
void launch_set_disposition(int sig, void (*disposition)(int));
void launch_set_signals(uint64_t ignored, uint64_t blocked);
uint64_t launch_mask(int how, uint64_t set);
void launch_raise(int sig);

// spawn.c

// Returns the child's PID, or minus errno. It overwrites fds.
int launch_spawn(const char *path, char **argv, char **envp, bool detached, int *fds, int nfds);
void launch_close_from(unsigned first);

// keeper.c

// What the keeper and the watcher say to each other. Only LAUNCH_HOLD brings a descriptor.
struct launch_message {
	int64_t kind, a, b;
};
enum launch_kind {
	// From the watcher. Its first word is one of these two.
	LAUNCH_HELLO,
	LAUNCH_DECLINE, // no command is to be run, so be the program yourself
	LAUNCH_HOLD,    // keep this descriptor, or none, in slot a
	LAUNCH_RETAIN,  // don't close inherited descriptor a; if b, keep it from the command
	LAUNCH_START,   // run the command that is in the shared memory, with a time limit of a ms and a grace of b
	LAUNCH_SIGNAL,  // send signal a to the command
	LAUNCH_RESTORE, // put the terminal right, since the job has been killed
	LAUNCH_FORGET,  // forget the command that has ended, since it is to run again
	LAUNCH_FINISH,  // end with wait status a, once I have ended
	LAUNCH_LEAVE,   // end with it now, since I am staying
	// From the keeper.
	LAUNCH_STARTED,   // a is the command's PID or minus errno, and b the witness's
	LAUNCH_ENDED,     // with wait status a; b has the signals that came for it
	LAUNCH_INTERRUPT, // signal a came, and there is no command to take it
	// From either. The answer repeats a.
	LAUNCH_PING,
	LAUNCH_PONG,
};
enum { LAUNCH_SLOTS = 2, LAUNCH_NONE_LOST = -1, LAUNCH_LOST_IN_SILENCE = -2 };

// Memory that the keeper shares with its watchers. Unlike a file, it needs no descriptor, and `ulimit -f` doesn't apply.
// Only the pages that are written cost anything.
struct launch_shared {
	int success_code; // the status for a command that succeeds with no watcher
	// The command: its path, arguments and environment, each ending in a NUL. Linux takes at most 6 MiB.
	int arguments, variables;
	char words[6 << 20];
	// A watcher's note for its successor is in notes[note], and ends in a NUL. It writes the next in the other, so one is always whole.
	int32_t note;
	char notes[2][256 << 10];
};

// A watcher is forked from the keeper, so it finds this as it was then.
struct launch_keeper {
	int top; // the PID that was started, which is the keeper's unless there is a relay
	int pid;
	int socket; // in a watcher, its own end; otherwise 0
	int held[LAUNCH_SLOTS];
	int command; // 0 until there is one
	int lost;    // the first lost watcher's wait status
	struct launch_shared *shared;
};
extern struct launch_keeper launch_keeper;

void launch_split(void);
void launch_prepare_watcher(void);

#endif
