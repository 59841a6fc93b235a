#include "visible.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// CUDA's numbering has no gap for a dead card, so later indices shift against NVML's.
static int enumerate(const struct machine *m, const struct device **out, const struct mps_server *server) {
	if (server) {
		for (int i = 0; i < server->device_count; i++)
			out[i] = m->devices[server->devices[i]];
		return server->device_count;
	}
	const char *order = getenv("CUDA_DEVICE_ORDER");
	bool by_speed = !order || !equal(order, "PCI_BUS_ID");
	int count = 0;
	for (int index = 0; index < m->gpu_count; index++) {
		const struct device *gpu = m->devices[index * IDS_PER_GPU];
		if (gpu->handle_error)
			continue;
		int at = count++;
		for (; by_speed && at > 0 && out[at - 1]->speed < gpu->speed; at--)
			out[at] = out[at - 1];
		out[at] = gpu;
	}
	return count;
}

static const struct device *by_prefix(const struct machine *m, const char *prefix) {
	const struct device *found = NULL;
	for (int id = 0; id < MAX_DEVICES; id++) {
		const struct device *d = m->devices[id];
		if (!d || d->handle_error || strncmp(d->uuid, prefix, strlen(prefix)) != 0)
			continue;
		if (found)
			return NULL;
		found = d;
	}
	return found;
}

static char *trim(char *entry) {
	entry += strspn(entry, " ");
	for (size_t end = strlen(entry); end > 0 && entry[end - 1] == ' ';)
		entry[--end] = '\0';
	return entry;
}

static int choose(const struct machine *m, char *list, const struct device **out, const struct mps_server *server) {
	const struct device *gpus[MAX_GPUS];
	int gpu_count = enumerate(m, gpus, server), count = 0;
	bool uuids = false;
	while (list) {
		char *entry = trim(strsep(&list, ","));
		bool uuid = strncmp(entry, "GPU-", 4) == 0 || strncmp(entry, "MIG-", 4) == 0;
		const struct device *d = NULL;
		if (uuid)
			d = by_prefix(m, entry);
		else if (isdigit((unsigned char)*entry) && strtol(entry, NULL, 10) < gpu_count)
			d = gpus[atoi(entry)];
		bool offered = !server;
		for (int i = 0; i < gpu_count; i++)
			offered |= gpus[i] == d;
		if (!d || !offered || (count > 0 && uuid != uuids))
			break;
		for (int i = 0; i < count; i++)
			if (out[i] == d)
				return 0;
		uuids = uuid;
		out[count++] = d;
	}
	return count;
}

// A process gets one MIG instance at most, and then nothing else.
static int apply_mig(const struct machine *m, const struct device **devices, int count) {
	int kept = 0;
	for (int i = 0; i < count; i++) {
		const struct device *d = devices[i];
		if (d->mig > 0 && !is_instance(d->id))
			d = m->devices[d->id + 1];
		if (d && is_instance(d->id)) {
			devices[0] = d;
			return 1;
		}
		if (d)
			devices[kept++] = d;
	}
	return kept;
}

int visible_devices(const struct machine *m, const struct device *out[MAX_DEVICES], const struct mps_server *server) {
	const char *variable = getenv("CUDA_VISIBLE_DEVICES");
	if (!variable)
		return apply_mig(m, out, enumerate(m, out, server));
	char *list = strdup(variable);
	int count = choose(m, list, out, server);
	free(list);
	return apply_mig(m, out, count);
}
