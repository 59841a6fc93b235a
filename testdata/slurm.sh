#!/bin/sh
# A Slurm cluster of two nodes with two GPUs each, on loopback, for the tests. It needs root.
#
#   testdata/slurm.sh check          say why it cannot run here, and fail
#   testdata/slurm.sh run DIR PORT   use PORT and the two after it; print "ready"; stop when stdin ends
#
# Clients find it through SLURM_CONF=DIR/slurm.conf.
set -eu
PATH=$PATH:/usr/sbin:/sbin

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

check() {
	for program in slurmctld slurmd sbatch squeue scancel scontrol sinfo; do
		command -v "$program" >/dev/null || fail "Slurm is not installed ($program is missing); on Debian: apt install slurm-wlm"
	done
	[ "$(id -u)" = 0 ] || fail "Slurm's daemons need root"
	# The daemons check nobody's identity, and listen on the address of the host's name.
	case $(getent ahostsv4 "$(hostname)") in
	127.*) ;;
	*) unshare --uts true 2>/dev/null || fail "this host's name is not a loopback address, and unshare cannot give Slurm another" ;;
	esac
}

configure() {
	mkdir -p "$dir/state" "$dir/dev"
	# Slurm sets CUDA_VISIBLE_DEVICES only for files that are devices. Any will do.
	ln -sf /dev/null "$dir/dev/nvidia0"
	ln -sf /dev/zero "$dir/dev/nvidia1"
	echo "Name=gpu File=$dir/dev/nvidia[0-1]" >"$dir/gres.conf"
	cat >"$dir/slurm.conf" <<-CONF
		ClusterName=vramrun
		SlurmctldHost=$(hostname -s)(127.0.0.1)
		SlurmctldPort=$port
		CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
		SlurmUser=root
		AuthType=auth/none
		CredType=cred/none
		ProctrackType=proctrack/linuxproc
		TaskPlugin=task/none
		MpiDefault=none
		MailProg=/bin/true
		StateSaveLocation=$dir/state
		SlurmctldPidFile=$dir/slurmctld.pid
		SlurmdPidFile=$dir/%n.pid
		SlurmdSpoolDir=$dir/%n
		SlurmdParameters=config_overrides
		SelectType=select/cons_tres
		SelectTypeParameters=CR_CPU
		SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
		GresTypes=gpu
		MaxArraySize=5
		KillWait=2
		ReturnToService=2
		NodeName=one NodeAddr=127.0.0.1 NodeHostname=localhost Port=$((port + 1)) CPUs=8 Gres=gpu:2
		NodeName=two NodeAddr=127.0.0.1 NodeHostname=localhost Port=$((port + 2)) CPUs=8 Gres=gpu:2
		PartitionName=main Nodes=one,two Default=YES State=UP
		PartitionName=other Nodes=two State=UP
	CONF
}

# await TENTHS COMMAND...
await() {
	left=$1
	shift
	until "$@"; do
		[ $((left -= 1)) -gt 0 ] || return 1
		sleep 0.1
	done
}

idle() { [ "$(sinfo --noheader --partition=main --states=idle --format=%D 2>/dev/null)" = 2 ]; }
empty() { [ -z "$(squeue --noheader 2>/dev/null)" ]; }

stop() {
	# A job would outlive its daemon.
	if $ready; then
		scancel --user=root || true
		await 100 empty || true
	fi
	for pid in $daemons; do
		kill "$pid" 2>/dev/null || true
	done
	wait
}

run() {
	case $(getent ahostsv4 "$(hostname)") in
	127.*) ;;
	*) exec unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$0" run "$dir" "$port" ;;
	esac
	configure
	export SLURM_CONF="$dir/slurm.conf"
	daemons='' ready=false
	trap stop EXIT
	trap 'exit 1' INT TERM HUP PIPE
	slurmctld -D -i >"$dir/slurmctld.log" 2>&1 &
	daemons=$!
	for node in one two; do
		mkdir -p "$dir/$node"
		slurmd -D -N "$node" >"$dir/$node.log" 2>&1 &
		daemons="$daemons $!"
	done
	await 300 idle || fail "the nodes did not come up: $(tail -n 20 "$dir"/*.log)"
	ready=true
	echo ready
	while read -r _; do :; done
}

case ${1:-}:$# in
check:1) check ;;
run:3)
	check
	dir=$2 port=$3
	run
	;;
*) fail "usage: $0 check | run DIR PORT" ;;
esac
