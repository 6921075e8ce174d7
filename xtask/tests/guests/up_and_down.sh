#!/bin/sh
# Adds and removes devices, and lists devices and interfaces in between. $1 is xtask.
set -eu
PATH=$PATH:/usr/sbin:/sbin
export LC_ALL=C

state() { echo state: $(ls /sys/class/infiniband) $(ls /sys/class/net); }
refused() { ! "$@"; }

"$1" rxe up
refused "$1" rxe up
state

ibv_rc_pingpong -d rxe_farside -g 1 -n 10 &
until ss -Hltn | grep -q :18515; do sleep 0.1; done
ibv_rc_pingpong -d rxe_farside -g 1 -n 10 localhost
wait $!

"$1" rxe down
state

rdma link delete rxe0
refused "$1" rxe up --netdev eth9
"$1" rxe up --netdev eth0
state
"$1" rxe down
"$1" rxe down
state
