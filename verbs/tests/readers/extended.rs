//! Optional fields.

use farside_verbs::{Device, Error, Extended, PathBits, Timestamp, Token, Vlan};

use crate::rig::Rig;

#[test]
#[ignore = "needs an RDMA device"]
fn a_field_that_was_asked_for_comes_with_each_success_and_no_failure() {
    let mut rig = Rig::<Extended<PathBits>>::new(1, 1);
    rig.queue_pair.post_recv_immediate(Token(2)).unwrap();
    rig.write(1);
    assert!(rig.next(|written| written.fields()).is_some());
    let Rig { mut completions, queue_pair, .. } = rig;
    drop(queue_pair);
    assert_eq!(crate::rig::next(&mut completions, |left| left.fields()), None);
}

#[test]
#[ignore = "needs an RDMA device"]
fn timestamps_rise_or_are_refused_by_name() {
    let device = Device::open().unwrap();
    match device.completion_queue_with::<Extended<(Timestamp, Vlan)>>(2) {
        Ok(_) => {
            assert!(!device.info().is_software, "soft-RoCE has no timestamps");
            let mut rig = Rig::<Extended<(Timestamp, Vlan)>>::new(1, 1);
            let [first, second] = [1, 2].map(|token| {
                rig.write(token);
                rig.next(|written| written.fields()).unwrap().0
            });
            assert!(first < second);
        }
        Err(error) => {
            assert!(matches!(error, Error::Unsupported { .. }), "{error}");
            let (message, name) = (error.to_string(), &device.info().name);
            assert!(message.contains(name) && message.contains("Timestamp or Vlan"), "{message}");
        }
    }
}
