// gpujob's steps for files, signals and children.
#include "gpujob.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *signal_files[NSIG];

static int open_for_append(const char *path) { return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666); }

static int must_open(const char *path) {
	int fd = open_for_append(path);
	if (fd < 0)
		fail("%s: %m", path);
	return fd;
}

static void note_signal(int number) {
	int saved = errno;
	close(open_for_append(signal_files[number]));
	errno = saved;
}

static void set_handler(const char *name, void (*handler)(int)) {
	struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
	if (sigaction(signal_of(name), &action, NULL) != 0)
		fail("signal %s: %m", name);
}

static pid_t must_fork(void) {
	pid_t pid = fork();
	if (pid < 0)
		fail("fork: %m");
	return pid;
}

static void sleep_for(char **args) {
	for (int64_t end = now() + duration_of(args[0]); time_left(end);)
		;
}

static void touch(char **args) { close(must_open(args[0])); }

static void append(char **args) {
	int fd = must_open(args[0]);
	if (dprintf(fd, "%s\n", args[1]) < 0)
		fail("%s: %m", args[0]);
	close(fd);
}

static void pidfile(char **args) {
	char draft[PATH_MAX], pid[16];
	sprintf(pid, "%d", getpid());
	snprintf(draft, sizeof draft, "%s.%s.new", args[0], pid);
	append((char *[]){draft, pid});
	if (rename(draft, args[0]) != 0)
		fail("%s: %m", args[0]);
}

static void await(char **args) {
	for (int64_t start = now(); access(args[0], F_OK) != 0;)
		keep_waiting(start, args[0]);
}

static void print(char **args) { puts(args[0]); }

static void set_variable(char **args) {
	if (setenv(args[0], args[1], 1) != 0)
		fail("setenv %s: %m", args[0]);
}

static void unset_variable(char **args) { unsetenv(args[0]); }

static void ignore(char **args) { set_handler(args[0], SIG_IGN); }

static void on_signal(char **args) {
	signal_files[signal_of(args[0])] = args[1];
	set_handler(args[0], note_signal);
}

static void raise_signal(char **args) { raise(signal_of(args[0])); }

static void exit_with(char **args) { exit(number_of(args[0])); }

static void fork_child(char **args) {
	if (must_fork() == 0) {
		run_steps(args + 1);
		exit(0);
	}
}

static void start_daemon(char **args) {
	pid_t middle = must_fork();
	if (middle > 0) {
		waitpid(middle, NULL, 0);
		return;
	}
	int null = open("/dev/null", O_RDWR);
	setsid();
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	if (null > STDERR_FILENO)
		close(null);
	fork_child(args);
	exit(0);
}

static void wait_for_children(char **args) {
	(void)args;
	while (wait(NULL) > 0)
		;
}

static void repeat(char **args) {
	for (int64_t left = number_of(args[0]); left > 0; left--) {
		if (sim_gone())
			fail("$VRAMSIM_DIR is gone");
		run_steps(args + 2);
	}
}

static void *run_thread(void *words) {
	run_steps(words);
	return NULL;
}

static void threads(char **args) {
	int64_t count = number_of(args[0]);
	pthread_t *started = calloc(count, sizeof *started);
	for (int64_t i = 0; i < count; i++)
		if (pthread_create(&started[i], NULL, run_thread, args + 2) != 0)
			fail("cannot start a thread");
	for (int64_t i = 0; i < count; i++)
		pthread_join(started[i], NULL);
	free(started);
}

const struct step process_steps[] = {
	{"sleep", "d", sleep_for},
	{"touch", "t", touch},
	{"append", "tt", append},
	{"pidfile", "t", pidfile},
	{"await", "t", await},
	{"print", "t", print},
	{"setenv", "tt", set_variable},
	{"unsetenv", "t", unset_variable},
	{"ignore", "k", ignore},
	{"on-signal", "kt", on_signal},
	{"raise", "k", raise_signal},
	{"exit", "n", exit_with},
	{"fork", "[", fork_child},
	{"daemon", "[", start_daemon},
	{"wait", "", wait_for_children},
	{"repeat", "n[", repeat},
	{"threads", "n[", threads},
	{0},
};
