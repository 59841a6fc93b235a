stamp=$(date +%s)
rm -rf runs
mkdir runs
for lr in 0 3; do
	gpujob print "$stamp" exit "$lr" >"runs/$lr"
done
