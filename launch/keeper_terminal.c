// Job control, and the terminal's modes. The watcher can do neither, since it is in another session.
#define _GNU_SOURCE
#include "keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

// For this long after a TSTP, the command's stopping by STOP is taken to be its handler's answer, and not an outsider's doing.
#define HANDLER_MS 5000

// The terminal before the command, which can't put it back if it is killed.
static struct termios modes;
// saved is set if we were in the foreground, and shared if another program of our group may use the terminal, as in `COMMAND | less`.
static bool saved, shared;

static int64_t stop_asked; // when we got a TSTP that is still unanswered, or 0
static int stopped_by;     // what stopped the command; 0 while it runs
static bool unfollowed;    // we have yet to follow that stop

static int open_terminal(void) { return open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC); }

static bool in_foreground(void)
{
	int tty = open_terminal(), foreground = tcgetpgrp(tty);
	close(tty);
	return foreground == getpgrp();
}

void keeper_save_terminal(void)
{
	int tty = keeper_own(open_terminal());
	struct stat out;
	if ((saved = tcgetpgrp(tty) == getpgrp() && tcgetattr(tty, &modes) == 0))
		shared = !isatty(STDIN_FILENO) || (fstat(STDOUT_FILENO, &out) == 0 && S_ISFIFO(out.st_mode));
	close(tty);
}

// Takes the terminal back from a group that has gone, such as an interactive shell's, and resets its modes. A living group keeps it as it is.
void keeper_restore_terminal(void)
{
	int tty = open_terminal(), foreground = tcgetpgrp(tty);
	bool abandoned = foreground > 1 && kill(-foreground, 0) < 0 && errno == ESRCH;
	launch_mask(SIG_BLOCK, LAUNCH_BIT(SIGTTOU)); // from the background, each of these would stop us
	if (saved && (abandoned || (foreground == getpgrp() && !shared)))
		tcsetattr(tty, TCSANOW, &modes);
	if (abandoned)
		tcsetpgrp(tty, getpgrp());
	// This leaves a killed shell's prompt: it ends bracketed paste, and the line.
	static const char end_prompt[] = "\x1b[?2004l\r\n";
	if (abandoned && strcmp(getenv("TERM") ?: "", "dumb") != 0)
		(void)!write(tty, end_prompt, sizeof end_prompt - 1);
	close(tty);
}

void keeper_note_signal(int sig)
{
	if (sig == SIGTSTP)
		stop_asked = keeper_now();
	if (sig == SIGCONT)
		stop_asked = unfollowed = 0;
}

void keeper_note_status(int status)
{
	stopped_by = (unfollowed = WIFSTOPPED(status)) ? WSTOPSIG(status) : 0;
	if (WIFEXITED(status) || WIFSIGNALED(status))
		stop_asked = 0; // a Ctrl-Z that it ignored must not stop us now
}

// The shell watches only us, so we must stop when Ctrl-Z has stopped the command, and no sooner.
// But we must not follow a stop that an outsider aimed at the command alone: the CONT would miss us too.
static bool stop_is_due(bool command_runs)
{
	if (!command_runs)
		return stop_asked;
	if (stopped_by == SIGTSTP) // An editor reads Ctrl-Z as a key and stops itself. Unless we follow, the terminal hangs.
		return stop_asked || (unfollowed && in_foreground());
	return stopped_by && stop_asked && keeper_now() - stop_asked < HANDLER_MS;
}

void keeper_suspend_if_due(bool command_runs)
{
	sigset_t pending;
	// Our TSTP would discard a CONT that has come already.
	if (!stop_is_due(command_runs) || (sigpending(&pending), sigismember(&pending, SIGCONT)))
		return;
	stop_asked = unfollowed = 0;
	// The kernel skips the stop in PID 1 and in an orphaned group, as it should.
	launch_set_disposition(SIGTSTP, SIG_DFL);
	kill(getpid(), SIGTSTP);
	launch_mask(SIG_UNBLOCK, LAUNCH_BIT(SIGTSTP));
	launch_mask(SIG_BLOCK, LAUNCH_BIT(SIGTSTP));
}
