#!/bin/sh
# Races `farside-bench write-latency` against perftest's `ib_write_lat` on one host, by turns.
#
#   write-latency.sh PATH-TO-FARSIDE-BENCH DEVICE GID-INDEX [ROUNDS]
set -eu
bench=$1 device=$2 gid=$3 rounds=${4:-7}
port=18516
peer="ib_write_lat --ib-dev=$device --gid-index=$gid --size=8 --iters=5000 --port=$port --CPU-freq"

echo "ours (ns)  ib_write_lat (ns)  ratio"
for _ in $(seq "$rounds"); do
    ours=$(FARSIDE_RDMA_DEVICE=$device FARSIDE_RDMA_GID=$gid "$bench" write-latency --samples 40 --json |
        sed 's/.*"median":\([0-9.]*\).*/\1/')

    taskset -c 0 $peer >/dev/null &
    until ss -Hltn "sport = $port" | grep -q .; do
        kill -0 $!
        sleep 0.1
    done
    # The row of results starts with the size; its fifth column is the median, in microseconds.
    theirs=$(taskset -c 1 $peer localhost | awk '$1 == 8 { print $5 * 1000 }')
    wait $!
    echo "$ours $theirs"
done | awk '{ printf "%9.0f  %17.0f  %5.2f\n", $1, $2, $1 / $2 }' | sort -k3 -n
