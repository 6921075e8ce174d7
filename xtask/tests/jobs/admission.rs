//! Who gets into a job.

use std::io::{self, Read, Write};

use farside_msgpass::{Node, NodeBuilder, NodeId};
use nix::unistd::{Uid, setuid};

use crate::PATIENCE;
use crate::job::{Start, fork, reap, run_each};

#[test]
#[ignore = "needs root"]
fn as_root_another_user_gets_in_only_with_a_key_and_is_not_joined_without_one() {
    const NOBODY: Uid = Uid::from_raw(65534);
    let keys = [None, Some(""), Some(" "), Some("secret")];
    let [keyless @ .., with_key] = run_each(Start::Alone, keys, |key| {
        let builder = || key.into_iter().fold(Node::builder(), NodeBuilder::key);
        let ours = builder().alone(NodeId(0))?;
        let (mut reader, mut writer) = io::pipe()?;
        let (mut parent_is_done, done) = io::pipe()?;
        let mut done = Some(done);
        let stranger = fork(|| {
            done = None;
            setuid(NOBODY)?;
            let (dials, listens) = (builder().alone(NodeId(1))?, builder().alone(NodeId(2))?);
            println!("in: {:?}", dials.add_node(NodeId(0), ours.address(), PATIENCE).map(drop));
            writer.write_all(&listens.address().port().to_le_bytes())?;
            Ok(parent_is_done.read_to_end(&mut Vec::new()).map(drop)?)
        });
        drop(writer);
        let mut port = [0; 2];
        reader.read_exact(&mut port)?;
        let theirs = (ours.address().ip(), u16::from_le_bytes(port)).into();
        println!("out: {:?}", ours.add_node(NodeId(2), theirs, PATIENCE).map(drop));
        println!("peers: {}", ours.peers().len());
        drop(done);
        reap(stranger)
    });
    for job in keyless {
        job.exited_with(0).said("peers: 0");
        assert_eq!(job.output.matches("only processes of one user").count(), 2, "{}", job.output);
    }
    with_key.exited_with(0).said("in: Ok(())").said("out: Ok(())").said("peers: 2");
}
