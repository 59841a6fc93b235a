// A stand-in for nvidia-cuda-mps-control. It logs to $VRAMSIM_DIR/mps.
#include "mps.h"
#include "state.h"
#include "visible.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SERVER_MEMORY (30 * MiB)

// visit_clients prints a row for each if asked, counts them, and logs those that died unannounced.
static int visit_clients(const struct mps_server *server, bool print) {
	DIR *dir = opendir(mps_dir());
	int count = 0, pid;
	for (struct dirent *entry; dir && (entry = readdir(dir));) {
		int fd = sscanf(entry->d_name, "client-%d", &pid) == 1 ? mps_open(entry->d_name, O_RDONLY) : -1;
		if (fd < 0)
			continue;
		char text[128] = "";
		bool started = pread(fd, text, sizeof text - 1, 0) > 0, alive = mps_locked(fd);
		started = started && pread(fd, text, sizeof text - 1, 0) > 0; // It may have added its last word meanwhile.
		bool announced = strstr(text, "exited") || strstr(text, "terminated");
		close(fd);
		if (started && alive && !announced) {
			count++;
			if (print)
				printf("%-9d 0     %-9d GPU-00000000-aaaa-bbbb %-14lu gpujob\n", pid, server->pid, strtoul(text, NULL, 10));
		} else if (started && !alive && unlinkat(dirfd(dir), entry->d_name, 0) == 0 && !announced) {
			sim_log("mps", true, "killed-while-busy %d\n", pid);
		}
	}
	if (dir)
		closedir(dir);
	return count;
}

static int fault_in(const char *command) {
	const struct machine *m = machine_now();
	return m && strncmp(command, m->mps_answers_in, strlen(m->mps_answers_in)) == 0 ? m->mps_answers : MPS_ANSWERS_OK;
}

// serve opens every device that the daemon sees, as the real server does.
static _Noreturn void serve(int ready) {
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	const struct machine *m = machine_now();
	const struct device *devices[MAX_DEVICES];
	int count = visible_devices(m, devices, NULL), list = mps_open("server", O_WRONLY | O_CREAT | O_TRUNC);
	if (!state_join(m, getpid()))
		_exit(1);
	dprintf(list, "%d", getpid());
	for (int i = 0; i < count; i++) {
		struct device small = *devices[i];
		small.context = SERVER_MEMORY;
		if (state_open_context(m, &small) == GRANTED)
			dprintf(list, " %d", small.id);
	}
	close(ready);
	for (;;)
		pause();
}

static int start_daemon(void) {
	if (mkdir(mps_dir(), 0777) == 0)
		chmod(mps_dir(), 0777);
	int control = mps_open("control", O_RDWR | O_CREAT | O_TRUNC), ready[2];
	if (control < 0 || pipe(ready) != 0)
		die("cannot use %s: %m", mps_dir());
	int lock = mps_open("lock", O_RDWR | O_CREAT);
	if (fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0) {
		fputs("An instance of this daemon is already running\n", stderr);
		return 1;
	}
	if (fork() != 0) {
		close(ready[1]);
		return read(ready[0], &(char){0}, 1) != 0;
	}
	setsid();
	for (int fd = 0, null = open("/dev/null", O_RDWR); fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	int served[2];
	pid_t server = pipe(served) == 0 ? fork() : -1;
	if (server == 0) {
		close(control), close(lock), close(ready[1]);
		serve(served[1]);
	}
	close(served[1]);
	if (server < 0 || read(served[0], &(char){0}, 1) != 0)
		_exit(1);
	dprintf(mps_open("nvidia-cuda-mps-control.pid", O_WRONLY | O_CREAT | O_TRUNC), "%d\n", getpid());
	fcntl(control, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
	sim_log("mps", true, "daemon %d %s\n", getpid(), mps_dir());
	close(ready[1]);
	for (struct stat st; !sim_gone() && fstat(control, &st) == 0 && st.st_nlink > 0 && st.st_size == 0;)
		nap(10 * MILLISECOND);
	if (!sim_gone() && fault_in("quit") == MPS_ANSWERS_SLOW)
		nap(500 * MILLISECOND);
	kill(server, SIGKILL);
	waitpid(server, NULL, 0);
	return 0;
}

static void quit(const struct mps_server *server) {
	while (visit_clients(server, false) > 0 && !sim_gone())
		nap(10 * MILLISECOND);
	int control = mps_open("control", O_WRONLY);
	dprintf(control, "quit");
	while (fault_in("quit") != MPS_ANSWERS_SLOW && mps_locked(control))
		nap(MILLISECOND);
}

static void terminate(const struct mps_server *server, int server_pid, int pid) {
	char name[32];
	sprintf(name, "client-%d", pid);
	int fd = server_pid == server->pid ? mps_open(name, O_WRONLY | O_APPEND) : -1;
	bool alive = mps_locked(fd);
	if (alive) {
		dprintf(fd, "terminated ");
		sim_log("mps", true, "terminated %d\n", pid);
	}
	puts(alive ? "0" : "1");
}

static int answer(const char *command) {
	struct mps_server server;
	int server_pid, pid;
	if (!mps_find(&server) || fault_in(command) == MPS_ANSWERS_DEAD) {
		fputs("Cannot find MPS control daemon process\n", stderr);
		return 1;
	}
	sim_log("mps", true, "asked %s", command);
	while (fault_in(command) == MPS_ANSWERS_NEVER && !sim_gone())
		nap(10 * MILLISECOND);
	if (fault_in(command) == MPS_ANSWERS_SLOW)
		nap(500 * MILLISECOND);

	if (fault_in(command) == MPS_ANSWERS_GARBLED) {
		puts("\x1b[2J-1 \xff?");
	} else if (equal(command, "get_server_list\n")) {
		printf("%d\n", server.pid);
	} else if (equal(command, "ps\n")) {
		puts("PID       ID    SERVER    DEVICE                 NAMESPACE      COMMAND");
		visit_clients(&server, true);
	} else if (sscanf(command, "terminate_client %d %d", &server_pid, &pid) == 2) {
		terminate(&server, server_pid, pid);
	} else if (equal(command, "quit\n")) {
		quit(&server);
	} else {
		puts("Invalid command");
	}
	return 0;
}

int main(int argc, char **argv) {
	if (argc > 1 && equal(argv[1], "-d")) {
		if (fault_in("-d") != MPS_ANSWERS_DEAD || !*machine_now()->mps_answers_in)
			return start_daemon();
		fputs("the daemon cannot start here\n", stderr);
		return 1;
	}
	for (char command[256]; fgets(command, sizeof command, stdin);)
		if (answer(command) != 0)
			return 1;
	return 0;
}
