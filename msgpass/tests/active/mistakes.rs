//! Handlers that are missing or faulty.

use farside_fabric::internal::testing::run_job;
use farside_msgpass::{Driver, Error, HandlerId, NodeId};

use crate::{ECHO, PATIENCE, echo, next_answer, other};

const FAULTY: HandlerId = HandlerId(1);

#[test]
fn a_panic_in_a_peers_handler_is_reported_there_and_the_next_request_is_served() {
    run_job(2, Driver::Shm, |node| {
        let (builder, answered) = echo();
        let builder = builder.handler(FAULTY, |message| {
            let _reply = message.defer()?;
            std::panic::resume_unwind(Box::new("as asked"))
        });
        let endpoint = builder.create(&node).unwrap();
        if node.id() == NodeId(0) {
            let unknown = endpoint.send(other(&node), HandlerId(9), b"").unwrap_err();
            assert_eq!(unknown.to_string(), "node 1 has no handler 9");
            assert!(matches!(endpoint.send(NodeId(5), ECHO, b""), Err(Error::Fabric(_))));
            endpoint.send(other(&node), FAULTY, b"").unwrap();
            endpoint.send(other(&node), ECHO, b"fine").unwrap();
            assert_eq!(next_answer(&endpoint, &answered), b"fine");
        } else {
            let error = endpoint.wait_until(PATIENCE, || false).unwrap_err().to_string();
            assert_eq!(error, "handler 1 failed on a message from node 0: it panicked: as asked");
        }
        node.barrier(PATIENCE).unwrap();
    });
}

#[test]
fn mistakes_with_handlers_are_named_and_leave_the_endpoint_usable() {
    run_job(1, Driver::Shm, |node| {
        let (builder, answered) = echo();
        let builder = builder.handler(FAULTY, |message| match message.payload() {
            b"panic" => panic!("as asked"),
            b"other" => Err(Error::other(std::io::Error::other("the disk is full"))),
            b"stray" => message.reply(HandlerId(9), b""),
            _ => message.reply(FAULTY, b"again"),
        });
        let (endpoint, us) = (builder.create(&node).unwrap(), node.id());

        let unknown = endpoint.send(us, HandlerId(9), b"").unwrap_err();
        assert_eq!(unknown.to_string(), "node 0 has no handler 9");
        for (payload, problem) in [
            (b"panic", "it panicked: as asked"),
            (b"other", "the disk is full"),
            (b"stray", "node 0 has no handler 9"),
            (b"again", "a reply cannot be replied to"),
        ] {
            endpoint.send(us, FAULTY, payload).unwrap();
            let error = endpoint.wait_until(PATIENCE, || false).unwrap_err().to_string();
            assert_eq!(error, format!("handler 1 failed on a message from node 0: {problem}"));
        }
        let reentry = || matches!(endpoint.progress(), Err(Error::Misuse(_)));
        endpoint.wait_until(PATIENCE, reentry).unwrap();

        endpoint.send(us, ECHO, b"fine").unwrap();
        assert_eq!(next_answer(&endpoint, &answered), b"fine");
    });
}

#[test]
fn a_handler_registered_twice_fails_the_endpoint_on_every_node() {
    run_job(2, Driver::Shm, |node| {
        let id = if node.id() == NodeId(0) { ECHO } else { FAULTY };
        let error = echo().0.handler(id, |_| Ok(())).create(&node).unwrap_err().to_string();
        assert!(error.contains("handler 0 is registered twice"), "{error}");
    });
}
