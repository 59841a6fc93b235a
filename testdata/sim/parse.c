// Turns the machine file's text into a struct machine.
#include "machine.h"
#include "mps.h"
#include "nvml.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct choice {
	const char *name;
	int64_t value;
};

static const struct choice on_off[] = {{"on", 1}, {"off", 0}, {0}};
static const struct choice support[] = {{"supported", 0}, {"unsupported", UNSUPPORTED}, {0}};
static const struct choice or_unsupported[] = {{"unsupported", UNSUPPORTED}, {0}};
static const struct choice pids[] = {{"namespace", PIDS_NAMESPACE}, {"host", PIDS_HOST}, {"sandbox", PIDS_SANDBOX}, {0}};
static const struct choice modes[] = {
	{"default", MODE_DEFAULT}, {"exclusive", MODE_EXCLUSIVE}, {"prohibited", MODE_PROHIBITED}, {0}};
static const struct choice memories[] = {
	{"real", MEMORY_REAL}, {"zero", MEMORY_ZERO}, {"unknown", MEMORY_UNKNOWN}, {0}};
static const struct choice kinds[] = {
	{"compute", LIST_COMPUTE}, {"graphics", LIST_GRAPHICS}, {"both", LIST_COMPUTE | LIST_GRAPHICS},
	{"mps", LIST_MPS}, {"hidden", 0}, {0}};
static const struct choice errors[] = {
	{"none", NVML_SUCCESS}, {"unknown", NVML_UNKNOWN}, {"lost", NVML_GPU_IS_LOST}, {"timeout", NVML_TIMEOUT},
	{"no-permission", NVML_NO_PERMISSION}, {"not-supported", NVML_NOT_SUPPORTED}, {"reset-required", NVML_RESET_REQUIRED}, {0}};
static const struct choice init_errors[] = {
	{"ok", NVML_SUCCESS}, {"not-loaded", NVML_DRIVER_NOT_LOADED}, {"mismatch", NVML_LIB_RM_VERSION_MISMATCH},
	{"no-permission", NVML_NO_PERMISSION}, {"unknown", NVML_UNKNOWN}, {"hang", INIT_HANGS}, {0}};

struct key {
	const char *name;
	size_t offset;
	enum { TEXT, SIZE, DURATION, NUMBER, CHOICE } type;
	const struct choice *choices; // For a NUMBER, words that may stand in for one.
};

#define DRIVER(field) offsetof(struct machine, field)
static const struct key driver_keys[] = {
	{"version", DRIVER(version), TEXT, NULL},
	{"cuda", DRIVER(cuda), NUMBER, NULL},
	{"init", DRIVER(init), CHOICE, init_errors},
	{"pids", DRIVER(pids), CHOICE, pids},
	{"pid-offset", DRIVER(pid_offset), NUMBER, NULL},
	{"linger", DRIVER(linger), DURATION, NULL},
	{"linger-listed", DRIVER(linger_listed), CHOICE, on_off},
	{"list-cost", DRIVER(list_cost), DURATION, NULL},
	{"query-cost", DRIVER(query_cost), DURATION, NULL},
	{"init-cost", DRIVER(init_cost), DURATION, NULL},
	{"init-locks", DRIVER(init_locks), CHOICE, on_off},
	{"hang", DRIVER(hang), TEXT, NULL},
	{"hang-after", DRIVER(hang_after), NUMBER, NULL},
	{"crash", DRIVER(crash), TEXT, NULL},
	{"crash-by", DRIVER(crash_by), CHOICE,
	 (const struct choice[]){{"segv", CRASH_SEGV}, {"abort", CRASH_ABORT}, {"exit", CRASH_EXIT}, {"heap", CRASH_HEAP}, {0}}},
	{"crash-thread", DRIVER(crash_thread), CHOICE, on_off},
	{"mps-clients", DRIVER(mps_lists), CHOICE,
	 (const struct choice[]){{"mps", LIST_MPS}, {"compute", LIST_COMPUTE}, {"both", LIST_MPS | LIST_COMPUTE}, {"server", 0}, {0}}},
	{"mps-answers", DRIVER(mps_answers), CHOICE,
	 (const struct choice[]){{"ok", MPS_ANSWERS_OK}, {"slow", MPS_ANSWERS_SLOW}, {"never", MPS_ANSWERS_NEVER},
	                         {"garbled", MPS_ANSWERS_GARBLED}, {"dead", MPS_ANSWERS_DEAD}, {0}}},
	{"mps-answers-in", DRIVER(mps_answers_in), TEXT, NULL},
	{"mps-quirks", DRIVER(mps_quirks), TEXT, NULL},
	{0},
};

#define DEVICE(field) offsetof(struct device, field)
static const struct key device_keys[] = {
	{"name", DEVICE(name), TEXT, NULL},
	{"uuid", DEVICE(uuid), TEXT, NULL},
	{"memory", DEVICE(memory), SIZE, NULL},
	{"reserved", DEVICE(reserved), SIZE, NULL},
	{"context", DEVICE(context), SIZE, NULL},
	{"overhead", DEVICE(overhead), SIZE, NULL},
	{"rounding", DEVICE(rounding), SIZE, NULL},
	{"pending-frees", DEVICE(pending_frees), CHOICE, on_off},
	{"managed-listed", DEVICE(managed_listed), CHOICE, on_off},
	{"speed", DEVICE(speed), NUMBER, NULL},
	{"capability", DEVICE(capability), NUMBER, NULL},
	{"minor", DEVICE(minor), NUMBER, NULL},
	{"nvlink", DEVICE(nvlink), TEXT, NULL},
	{"switch", DEVICE(pcie_switch), TEXT, NULL},
	{"numa", DEVICE(numa), NUMBER, NULL},
	{"mode", DEVICE(mode), CHOICE, modes},
	{"persistence", DEVICE(persistence), CHOICE, on_off},
	{"mig", DEVICE(mig), CHOICE, (const struct choice[]){{"on", 1}, {"off", 0}, {"unsupported", UNSUPPORTED}, {0}}},
	{"display", DEVICE(display), CHOICE, (const struct choice[]){{"on", 1}, {"off", 0}, {"unsupported", UNSUPPORTED}, {0}}},
	{"recovery", DEVICE(recovery), CHOICE,
	 (const struct choice[]){{"none", 0}, {"reset", 1}, {"reboot", 2}, {"drain-p2p", 3}, {"drain-and-reset", 4}, {"unsupported", UNSUPPORTED}, {0}}},
	{"remap", DEVICE(remap), CHOICE,
	 (const struct choice[]){{"none", 0}, {"pending", REMAP_PENDING}, {"failed", REMAP_FAILED}, {"unsupported", UNSUPPORTED}, {0}}},
	{"ecc-errors", DEVICE(ecc_errors), NUMBER, or_unsupported},
	{"unified", DEVICE(unified), CHOICE, on_off},
	{"handle-error", DEVICE(handle_error), CHOICE, errors},
	{"error", DEVICE(error), CHOICE, errors},
	{"error-in", DEVICE(error_in), TEXT, NULL},
	{"hang", DEVICE(hang), TEXT, NULL},
	{"hang-after", DEVICE(hang_after), NUMBER, NULL},
	{"process-memory", DEVICE(process_memory), CHOICE, memories},
	{"process-lists", DEVICE(process_lists), CHOICE, support},
	{"process-utilization", DEVICE(process_utilization), CHOICE, support},
	{"accounting", DEVICE(accounting), CHOICE, (const struct choice[]){{"on", 1}, {"off", 0}, {"unsupported", UNSUPPORTED}, {0}}},
	{"ghosts", DEVICE(ghosts), CHOICE, on_off},
	{"utilization", DEVICE(utilization), NUMBER, or_unsupported},
	{"temperature", DEVICE(temperature), NUMBER, or_unsupported},
	{"fan", DEVICE(fan), NUMBER, or_unsupported},
	{"power", DEVICE(power), NUMBER, or_unsupported},
	{"power-limit", DEVICE(power_limit), NUMBER, or_unsupported},
	{"pstate", DEVICE(pstate), NUMBER, or_unsupported},
	{0},
};

#define OUTSIDER(field) offsetof(struct outsider, field)
static const struct key process_keys[] = {
	{"gpu", OUTSIDER(gpu), NUMBER, NULL},
	{"mig", OUTSIDER(mig), NUMBER, NULL},
	{"pid", OUTSIDER(pid), NUMBER, NULL},
	{"memory", OUTSIDER(memory), SIZE, NULL},
	{"kind", OUTSIDER(lists), CHOICE, kinds},
	{"busy", OUTSIDER(busy), NUMBER, NULL},
	{0},
};

struct line {
	int number, count;
	char *kind;
	struct {
		char *key, *value;
		bool used;
	} pairs[48];
};

#define REJECT(line, format, ...) die("machine file, line %d: " format, (line)->number, __VA_ARGS__)

// next_word cuts one word out of the text, dropping its double quotes.
static char *next_word(const struct line *line, char **rest) {
	char *word = *rest + strspn(*rest, " \t\r"), *in = word, *out = word;
	if (!*word || *word == '#')
		return NULL;
	bool quoted = false;
	for (; *in && (quoted || !strchr(" \t\r", *in)); in++) {
		if (*in == '"')
			quoted = !quoted;
		else
			*out++ = *in;
	}
	if (quoted)
		REJECT(line, "%s", "a quote is never closed");
	*rest = *in ? in + 1 : in;
	*out = '\0';
	return word;
}

static void split(struct line *line, char *rest) {
	line->count = 0;
	line->kind = next_word(line, &rest);
	for (char *word; (word = next_word(line, &rest)); line->count++) {
		char *key = strsep(&word, "=");
		if (!word || line->count == COUNT(line->pairs))
			REJECT(line, "want KEY=VALUE, got \"%s\"", key);
		line->pairs[line->count].key = key;
		line->pairs[line->count].value = word;
		line->pairs[line->count].used = false;
	}
}

static bool store(const struct key *key, const char *value, void *field) {
	for (const struct choice *c = key->choices; c && c->name; c++) {
		if (equal(c->name, value)) {
			*(int64_t *)field = c->value;
			return true;
		}
	}
	switch (key->type) {
	case TEXT: return snprintf(field, TEXT_SIZE, "%s", value) < TEXT_SIZE;
	case SIZE: return parse_size(value, field);
	case DURATION: return parse_duration(value, field);
	case NUMBER: return parse_number(value, field);
	default: return false;
	}
}

// take stores those of the line's remaining pairs that `keys` knows.
static void take(struct line *line, const struct key *keys, void *target) {
	for (int i = 0; i < line->count; i++) {
		for (const struct key *key = keys; key->name && !line->pairs[i].used; key++) {
			if (!equal(key->name, line->pairs[i].key))
				continue;
			if (!store(key, line->pairs[i].value, (char *)target + key->offset))
				REJECT(line, "bad value in %s=%s", key->name, line->pairs[i].value);
			line->pairs[i].used = true;
		}
	}
}

static struct device *gpu_named(const struct line *line, struct machine *m, int64_t index) {
	if (index < 0 || index >= m->gpu_count)
		REJECT(line, "%s needs gpu=N, naming a GPU above it", line->kind);
	return (struct device *)m->devices[index * IDS_PER_GPU];
}

static void add_device(struct line *line, struct machine *m, const struct device *d) {
	int end = 0;
	sscanf(d->uuid, "%*3[GPUMI]-%*8[0-9a-f]-%*4[0-9a-f]-%*4[0-9a-f]-%*4[0-9a-f]-%*12[0-9a-f]%n", &end);
	if (end != 40 || d->uuid[end])
		REJECT(line, "\"%s\" is not a full UUID", d->uuid);
	if (d->reserved > d->memory)
		REJECT(line, "%s", "reserved is more than memory");
	m->devices[d->id] = memcpy(malloc(sizeof *d), d, sizeof *d);
}

static void add_gpu(struct line *line, struct machine *m, struct device d) {
	int index = m->gpu_count++;
	if (index == MAX_GPUS)
		REJECT(line, "more than %d GPUs", MAX_GPUS);
	d.id = d.memory_id = index * IDS_PER_GPU;
	d.minor = index;
	sprintf(d.uuid, "GPU-%08d-aaaa-bbbb-cccc-%012d", index, index);
	take(line, device_keys, &d);
	add_device(line, m, &d);
}

static void add_instance(struct line *line, struct machine *m) {
	int64_t index = -1, shares = -1;
	take(line, (const struct key[]){{"gpu", 0, NUMBER, NULL}, {0}}, &index);
	take(line, (const struct key[]){{"shares", 0, NUMBER, NULL}, {0}}, &shares);
	struct device *gpu = gpu_named(line, m, index);
	gpu->mig = 1;

	int next = 0;
	while (next < MAX_MIGS && m->devices[gpu->id + 1 + next])
		next++;
	if (next == MAX_MIGS)
		REJECT(line, "more than %d instances on one GPU", MAX_MIGS);

	if (shares < -1 || shares >= next)
		REJECT(line, "%s", "shares=K must name an instance above it");
	const struct device *sibling = shares < 0 ? NULL : m->devices[gpu->id + 1 + shares];

	struct device d = *gpu;
	d.id = gpu->id + 1 + next;
	d.memory_id = sibling ? sibling->memory_id : d.id;
	d.memory = sibling ? sibling->memory : 10 * GiB;
	d.reserved = 0;
	d.name[0] = '\0';
	sprintf(d.uuid, "MIG-%08d-dddd-eeee-ffff-%012d", (int)index, next);
	take(line, device_keys, &d);
	if (!d.name[0])
		sprintf(d.name, "%.100s MIG 1g.%dgb", gpu->name, (int)((d.memory + GiB - 1) / GiB));
	add_device(line, m, &d);
}

static void add_outsider(struct line *line, struct machine *m) {
	struct outsider p = {.gpu = -1, .mig = -1, .lists = LIST_COMPUTE};
	take(line, process_keys, &p);
	p.device = gpu_named(line, m, p.gpu)->id + 1 + p.mig;
	if (p.mig < -1 || p.mig >= MAX_MIGS || !m->devices[p.device])
		REJECT(line, "no instance %d on that GPU", (int)p.mig);
	if (p.lists && p.pid <= 0)
		REJECT(line, "%s", "a listed process needs pid=N");
	if (m->outsider_count == MAX_OUTSIDERS)
		REJECT(line, "more than %d processes", MAX_OUTSIDERS);
	m->outsiders[m->outsider_count++] = p;
}

// Driver lines get a pass of their own, since they set the defaults for every GPU.
static void parse_pass(const char *source, bool driver_pass, struct machine *m, struct device *defaults) {
	char *copy = strdup(source), *rest = copy;
	for (struct line line = {.number = 1}; rest; line.number++) {
		split(&line, strsep(&rest, "\n"));
		if (!line.kind || equal(line.kind, "driver") != driver_pass)
			continue;
		if (driver_pass) {
			take(&line, driver_keys, m);
			take(&line, device_keys, defaults);
		} else if (equal(line.kind, "gpu")) {
			add_gpu(&line, m, *defaults);
		} else if (equal(line.kind, "mig")) {
			add_instance(&line, m);
		} else if (equal(line.kind, "process")) {
			add_outsider(&line, m);
		} else {
			REJECT(&line, "unknown kind of line \"%s\"", line.kind);
		}
		for (int i = 0; i < line.count; i++)
			if (!line.pairs[i].used)
				REJECT(&line, "unknown key \"%s\"", line.pairs[i].key);
	}
	free(copy);
}

struct machine *machine_parse(const char *source) {
	struct machine *m = calloc(1, sizeof *m);
	m->mps_lists = LIST_MPS;
	m->pid_offset = 4000000; // Possible, but above nearly any real PID.
	struct device defaults = {
		.name = "NVIDIA H100 80GB HBM3",
		.memory = 80 * GiB, .reserved = 512 * MiB, .context = 300 * MiB, .overhead = 9 * MiB, .rounding = 2 * MiB,
		.speed = 100, .capability = 90, .persistence = 1,
		.temperature = 35, .fan = 30, .power = 70, .power_limit = 700,
	};
	parse_pass(source, true, m, &defaults);
	parse_pass(source, false, m, &defaults);
	return m;
}
