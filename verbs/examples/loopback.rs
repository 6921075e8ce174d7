//! Connects two queue pairs on this host's best RDMA device, then sends, writes and reads.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use farside_verbs::{Device, RemoteAccess, RemoteRegion, Request, Result, Token};

fn main() -> std::process::ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}

fn run() -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    let device = Device::open()?;
    println!("using {device}");

    let domain = device.protection_domain()?;
    let mut completions = device.completion_queue(256)?;
    let client = domain.queue_pair(&mut completions).reliable()?;
    let server =
        domain.queue_pair(&mut completions).remote_access(RemoteAccess::all()).reliable()?;
    let (to_client, to_server) = (client.address(), server.address());
    let (mut client, mut server) = (client.connect(&to_server)?, server.connect(&to_client)?);

    // The server opens some memory, and tells the client where it is.
    let region = domain.expose(4096, RemoteAccess::all())?;
    client.post_recv(domain.buffer(64)?, Token(0))?;
    server.post(Request::send(&region.remote().to_bytes()).unsignaled())?;
    let received = completions.wait(deadline)?;
    received.status()?;
    let buffer = received.into_buffer().expect("the receive had a buffer");
    let word = RemoteRegion::from_bytes(&buffer)?.get(..8).expect("the region has 8 bytes");

    // From here on the server does nothing.
    client.post(Request::write(&42_u64.to_ne_bytes(), word).unsignaled())?;
    client.post(Request::read(buffer, word))?;
    let read = completions.wait(deadline)?;
    read.status()?;
    println!("the client read back {:?}", &*read.into_buffer().expect("the read had a buffer"));
    println!("the server holds {}", region.words()[0].load(Ordering::Acquire));
    Ok(())
}
