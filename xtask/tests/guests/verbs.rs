//! The verbs examples, where it takes a cable.

use crate::{expect, lab, peers};

#[test]
#[ignore = "boots guests"]
fn the_examples_talk_to_rping_and_ibv_rc_pingpong_over_a_cable_that_loses_packets() {
    let script = r#"
        set -e; PATH=$PATH:/usr/sbin:/sbin
        tc qdisc add dev eth0 root netem loss 2%
        [ "$LAB_HOST" = 0 ] && part=servers || part=clients
        sh -c "$1" sh $part "$2" 192.0.2.1 rxe0 1 1
        tc -s qdisc show dev eth0 | grep -o 'dropped [0-9]*'"#;
    let mut guests = lab(&["--hosts", "2"], script);
    let (stdout, _) = expect(0, guests.arg(peers::SCRIPT).arg(peers::examples()));

    peers::assert_all_passed(&stdout);
    // Each host sends over 1,000 packets.
    let drops = stdout.lines().filter_map(|line| line.strip_prefix("dropped "));
    assert_eq!(drops.filter(|&count| count != "0").count(), 2, "{stdout}");
}
