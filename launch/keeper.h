// What the keeper's files share.
#ifndef VRAMRUN_KEEPER_H
#define VRAMRUN_KEEPER_H

#include "native.h"

#include <sys/signalfd.h>

// keeper.c
int64_t keeper_now(void); // in ms
// Moves one of our own descriptors above 2, which may be closed and must then stay so.
int keeper_own(int fd);
int keeper_pair(int ends[2]);
// Forks a child that dies with us.
int keeper_fork_bound(void);

// keeper_command.c
// Returns its PID or minus errno. It runs once *line is written to, and then sends errno there if it can't.
int keeper_fork_command(int *line);

// keeper_witness.c
extern int keeper_witness; // 0 for none
void keeper_start_witness(void);
void keeper_end_witness(void);
bool keeper_group_got(const struct signalfd_siginfo *signal);

// keeper_terminal.c
void keeper_save_terminal(void);
void keeper_restore_terminal(void);
void keeper_note_signal(int sig);
void keeper_note_status(int status);
void keeper_suspend_if_due(bool command_runs);

#endif
