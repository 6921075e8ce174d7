#!/bin/sh
# Our examples meet rdma-core's programs, each as client and as server. Every line that a program
# prints is labelled with its name, and each that succeeds ends with "passed".
#
# Arguments: what to run (servers, clients or both), the examples' folder, the servers' address,
# and the device, port and GID index for ibv_rc_pingpong.
set -eu
export PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C RUST_LIB_BACKTRACE=0
part=$1 examples=$2 address=$3
pingpong="ibv_rc_pingpong -d $4 -i $5 -g $6 -e -n 100"
case $address in *:*) host="[$address]" ;; *) host=$address ;; esac

# Lines are cut short, so that each report is one write and does not mix with the others.
report() {
    name=$1 && shift
    { "$@" 2>&1 && echo passed; } | cut -c -160 | sed "s/^/$name: /"
}

limited() { timeout --foreground 120 "$@"; }

# Runs a client again for as long as its server's TCP port is closed.
when_open() {
    for _ in $(seq 120); do
        output=$(limited "$@" 2>&1) && echo "$output" && return
        case $output in
        *"Couldn't connect to"* | *"Connection refused"*) sleep 1 ;;
        *) break ;;
        esac
    done
    echo "$output" && return 1
}

# The pingpong servers start last, so a client that has met one knows that the others listen.
servers() {
    report "C rping server" limited stdbuf -oL rping -s -a "$address" -p 7174 -S 3001 -v &
    report "our rping server" limited "$examples/rping" server "$host:7175" &
    for _ in $(seq 600); do
        [ "$(rdma resource show cm_id | grep -Ec 'LISTEN.*:717[45] ')" = 2 ] && break
        sleep 0.2
    done
    report "C pingpong server" limited $pingpong -p 18515 &
    report "our pingpong server" limited "$examples/rc_pingpong" server "$host:18516" --iterations 100
    wait
}

clients() {
    {
        report "our pingpong client" when_open "$examples/rc_pingpong" client "$host:18515" --iterations 100
        report "our rping client" limited "$examples/rping" client "$host:7174" --count 5 --size 3001
    } &
    report "C pingpong client" when_open $pingpong -p 18516 "$address"
    report "C rping client" limited stdbuf -oL rping -c -a "$address" -p 7175 -C 5 -S 3001 -V -v
    wait
}

[ "$part" = clients ] || servers &
[ "$part" = servers ] || clients
wait
