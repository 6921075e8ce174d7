#!/bin/sh
# Races `farside-bench write-latency` against perftest's `ib_write_lat` on one host, by turns.
#
#   write-latency.sh PATH-TO-FARSIDE-BENCH DEVICE GID-INDEX [ROUNDS]
#
# The rows are sorted by the ratio of means, so the middle one has its median.
set -eu
bench=$1 device=$2 gid=$3 rounds=${4:-31}
port=18516
peer="ib_write_lat --ib-dev=$device --gid-index=$gid --size=8 --iters=5000 --port=$port --CPU-freq"

echo "ours (ns)  its mean  ratio  its median  ratio"
for _ in $(seq "$rounds"); do
    ours=$(FARSIDE_RDMA_DEVICE=$device FARSIDE_RDMA_GID=$gid "$bench" write-latency --samples 25 --json |
        sed 's/.*"median":\([0-9.]*\).*/\1/')

    taskset -c 0 $peer >/dev/null &
    until ss -Hltn "sport = $port" | grep -q .; do
        kill -0 $!
        sleep 0.1
    done
    # The row of results starts with the size; then come the median in column 5 and the mean, in microseconds.
    theirs=$(taskset -c 1 $peer localhost | awk '$1 == 8 { print $6 * 1000, $5 * 1000 }')
    wait $!
    echo "$ours $theirs"
done | awk '{ printf "%9.0f  %8.0f  %5.2f  %10.0f  %5.2f\n", $1, $2, $1 / $2, $3, $1 / $3 }' | sort -k3 -n
