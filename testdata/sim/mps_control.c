// A stand-in for nvidia-cuda-mps-control, and under that name for nvidia-cuda-mps-server. It logs to $VRAMSIM_DIR/mps.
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

#define SERVER "nvidia-cuda-mps-server"
#define SERVER_MEMORY (30 * MiB)
#define LONGEST_PIPE_DIR 87
// About how long the real daemon spends on a caller, so that callers collide as often.
#define SESSION_TIME (2 * MILLISECOND)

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

static bool has_quirk(const char *name) {
	const struct machine *m = machine_now();
	return m && strstr(m->mps_quirks, name);
}

static int fault_in(const char *command) {
	const struct machine *m = machine_now();
	return m && strncmp(command, m->mps_answers_in, strlen(m->mps_answers_in)) == 0 ? m->mps_answers : MPS_ANSWERS_OK;
}

static bool take_lock(int fd, int how) { return fcntl(fd, how, &(struct flock){.l_type = F_WRLCK}) == 0; }

// serve opens every device that the daemon sees, as the real server does. It closes stdout when it is ready.
static _Noreturn void serve(void) {
	const struct machine *m = machine_now();
	const struct device *devices[MAX_DEVICES];
	int count = visible_devices(m, devices, NULL);
	if (!state_join(m, getpid()))
		_exit(1);
	char list[8 * MAX_DEVICES], *end = list + sprintf(list, "%d", getpid());
	for (int i = 0; i < count; i++) {
		struct device small = *devices[i];
		small.context = SERVER_MEMORY;
		if (state_open_device(&small) && state_open_context(m, &small) == GRANTED)
			end += sprintf(end, " %d", small.id);
	}
	dprintf(mps_open("server", O_WRONLY | O_CREAT | O_TRUNC), "%s", list);
	close(STDOUT_FILENO);
	for (;;)
		pause();
}

// start_server returns once the server is ready or has ended.
static pid_t start_server(void) {
	int ready[2];
	pid_t server = pipe2(ready, O_CLOEXEC) == 0 ? fork() : -1;
	if (server < 0)
		_exit(1);
	if (server == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(ready[1], STDOUT_FILENO);
		execlp(SERVER, SERVER, NULL);
		_exit(1);
	}
	close(ready[1]);
	while (read(ready[0], &(char){0}, 1) > 0)
		continue;
	close(ready[0]);
	return server;
}

static void serve_until_quit(int dir, int listening) {
	pid_t server = 0;
	for (struct stat st; !sim_gone() && fstat(listening, &st) == 0 && st.st_nlink > 0 && st.st_size == 0; nap(10 * MILLISECOND)) {
		if (server && waitpid(server, NULL, WNOHANG) == server) {
			server = 0;
			unlinkat(dir, "server", 0);
		}
		if (mps_exists("want-server")) {
			server = server ? server : start_server();
			unlinkat(dir, "want-server", 0);
		}
	}
	close(listening);
	if (!sim_gone() && fault_in("quit") == MPS_ANSWERS_SLOW)
		nap(500 * MILLISECOND);
	if (server && kill(server, SIGKILL) == 0)
		waitpid(server, NULL, 0);
}

// run_daemon writes a byte to `ready` once it takes callers.
static void run_daemon(int ready) {
	setsid();
	if (mkdir(mps_dir(), 0777) == 0)
		chmod(mps_dir(), 0777);
	int dir = open(mps_dir(), O_PATH | O_CLOEXEC), lock = mps_open("control_lock", O_WRONLY | O_CREAT);
	if (lock < 0) {
		dprintf(STDOUT_FILENO, "Cannot access CUDA_MPS_PIPE_DIRECTORY=%s\n", mps_dir());
		return;
	}
	if (!take_lock(lock, F_SETLK)) {
		dprintf(STDOUT_FILENO, "An instance of this daemon is already running\n");
		return;
	}
	mkfifoat(dir, "log", 0777);
	if (mps_dir() == getenv("CUDA_MPS_PIPE_DIRECTORY") && strlen(mps_dir()) > LONGEST_PIPE_DIR)
		return;
	for (int fd = 0, null = open("/dev/null", O_RDWR); fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	mknodat(dir, "control", S_IFSOCK | 0666, 0);
	mknodat(dir, "control_privileged", S_IFSOCK | 0755, 0);
	unlinkat(dir, "server", 0);
	int listening = mps_open("listening", O_RDWR | O_CREAT | O_TRUNC);
	take_lock(listening, F_OFD_SETLK);
	sim_log("mps", true, "daemon %d %s\n", getpid(), mps_dir());
	dprintf(ready, "!");
	close(ready);
	serve_until_quit(dir, listening);
	unlinkat(dir, "log", 0);
}

static int start_daemon(void) {
	int ready[2];
	if (pipe(ready) != 0)
		return 1;
	if (fork() == 0) {
		if (fork() == 0)
			run_daemon(ready[1]);
		_exit(0);
	}
	close(ready[1]);
	wait(NULL);
	return read(ready[0], &(char){0}, 1) != 1;
}

static void quit(const struct mps_server *server) {
	while (visit_clients(server, false) > 0 && !sim_gone())
		nap(10 * MILLISECOND);
	int listening = mps_open("listening", O_WRONLY);
	dprintf(listening, "quit");
	while (mps_locked(listening))
		nap(MILLISECOND);
}

static void terminate(const struct mps_server *server, int server_pid, int pid) {
	if (server_pid != server->pid) {
		printf("Server %d not found\nServer %d not found!\n1\n", server_pid, server_pid);
		return;
	}
	char name[32];
	sprintf(name, "client-%d", pid);
	int fd = mps_open(name, O_WRONLY | O_APPEND);
	bool alive = mps_locked(fd);
	if (alive) {
		dprintf(fd, "terminated ");
		sim_log("mps", true, "terminated %d\n", pid);
	}
	puts(alive ? "0" : "1");
}

static void answer(const char *command) {
	struct mps_server server;
	int server_pid, pid;
	sim_log("mps", true, "asked %s", command);
	if (fault_in(command) == MPS_ANSWERS_NEVER && (!has_quirk("once") || mps_open("hung", O_WRONLY | O_CREAT | O_EXCL) >= 0))
		while (fault_in(command) == MPS_ANSWERS_NEVER && !sim_gone())
			nap(10 * MILLISECOND);
	if (fault_in(command) == MPS_ANSWERS_SLOW && !equal(command, "quit\n"))
		nap(500 * MILLISECOND);

	bool serving = mps_read_server(&server);
	if (fault_in(command) == MPS_ANSWERS_GARBLED) {
		puts("\x1b[2J-1 \xff?");
	} else if (equal(command, "get_default_active_thread_percentage\n")) {
		puts("100.0");
	} else if (equal(command, "get_server_list\n")) {
		if (serving)
			printf("%d\n", server.pid);
	} else if (equal(command, "ps\n")) {
		puts(serving ? "PID       ID    SERVER    DEVICE                 NAMESPACE      COMMAND" : "Server not found");
		visit_clients(&server, true);
	} else if (sscanf(command, "terminate_client %d %d", &server_pid, &pid) == 2) {
		terminate(&server, server_pid, pid);
	} else if (sscanf(command, "start_server -uid %d", &(int){0}) == 1) {
		close(mps_open("want-server", O_WRONLY | O_CREAT));
	} else if (equal(command, "quit\n")) {
		quit(&server);
	} else {
		printf("Unknown command \"%.*s\"\n", (int)strcspn(command, " \n"), command);
	}
}

static int no_daemon(void) {
	fputs("Cannot find MPS control daemon process\n", stderr);
	return 1;
}

// drop ends a caller in each of the real program's three ways in turn.
static int drop(off_t caller) {
	sim_log("mps", true, "dropped\n");
	if (caller % 3 == 0)
		fputs("Cannot send command to MPS control daemon process\n", stderr);
	return caller % 3 != 1;
}

static int call(void) {
	if (!mps_listening())
		return no_daemon();
	int callers = mps_open("callers", O_WRONLY | O_CREAT | O_APPEND);
	dprintf(callers, ".");
	off_t caller = lseek(callers, 0, SEEK_CUR);
	if ((has_quirk("drops") && caller % 4 != 0) || !take_lock(mps_open("session", O_WRONLY | O_CREAT), F_OFD_SETLK))
		return drop(caller);
	nap(SESSION_TIME);
	for (char command[256]; fgets(command, sizeof command, stdin); fflush(stdout)) {
		if (!mps_listening() || fault_in(command) == MPS_ANSWERS_DEAD)
			return no_daemon();
		answer(command);
	}
	return 0;
}

int main(int argc, char **argv) {
	if (equal(argv[0], SERVER))
		serve();
	if (argc < 2 || !equal(argv[1], "-d"))
		return call();
	if (fault_in("-d") != MPS_ANSWERS_DEAD || !*machine_now()->mps_answers_in)
		return start_daemon();
	fputs("the daemon cannot start here\n", stderr);
	return 1;
}
