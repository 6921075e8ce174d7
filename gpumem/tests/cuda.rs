//! What is true of the CUDA driver alone. The promises of all drivers are in `suite`.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use farside_gpumem::{Context, Error, Result, bare};

/// What a test tells the copy of itself that it starts.
const MESSAGE: &str = "FARSIDE_TEST_MESSAGE";

/// Runs the calling test in another process, where [`MESSAGE`] is set, and demands that it pass.
fn run_again(message: &str, variables: &[(&str, &Path)]) {
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--include-ignored"])
        .env(MESSAGE, message)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

#[test]
fn a_gpu_that_is_not_there_is_an_error_with_a_cure() {
    for ordinal in [Context::cuda_devices(), u32::MAX] {
        let Err(Error::NoDevice(problem)) = Context::cuda(ordinal) else { panic!("{ordinal}") };
        assert!(problem.contains("; "), "{problem}");
    }
}

#[test]
fn a_driver_that_lacks_a_function_is_an_error_and_no_panic() {
    if let Ok(expected) = env::var(MESSAGE) {
        let Err(Error::NoDevice(problem)) = Context::cuda(0) else { panic!("it has opened") };
        assert!(problem.contains(&expected), "{problem}");
        return assert_eq!(Context::cuda_devices(), 0);
    }
    // The C library stands in: it loads, and has none of the functions.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|it| it.contains("/libc.") || it.contains("/libc-"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("old-driver");
    drop(fs::remove_dir_all(&folder));
    fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(libc.unwrap(), folder.join("libcuda.so")).unwrap();
    run_again("libcuda has no cuInit", &[("LD_LIBRARY_PATH", &folder)]);
}

#[test]
fn another_drivers_stream_never_reaches_libcuda() -> Result<()> {
    let host = Context::host()?;
    let error = bare::async_pairs(&host, &host.stream()?, 256, 1).unwrap_err();
    assert!(error.to_string().contains("the host driver has no CUDA streams"), "{error}");
    Ok(())
}

mod cuda {
    use std::io::{Seek, SeekFrom};

    use farside_gpumem::{Attachment, Buffer, IpcHandle, Kind, Location, Pod};

    use super::*;

    fn counting(context: &Context, kind: Kind, len: u32) -> Result<Buffer<u32>> {
        let mut buffer = context.alloc_uninit(kind, len as usize)?;
        buffer.copy_from_slice(&Vec::from_iter(0..len)).map(|()| buffer)
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn another_process_reads_and_writes_a_buffer_through_its_handle() -> Result<()> {
        let context = Context::cuda(0)?;
        if let Ok(message) = env::var(MESSAGE) {
            let bytes: Vec<u8> = message.split(',').map(|it| it.parse().unwrap()).collect();
            // SAFETY: the parent keeps the buffer, and leaves it alone until we have exited.
            let mut theirs = unsafe {
                context.open_handle::<u32>(&bytemuck::pod_read_unaligned::<IpcHandle>(&bytes))
            }?;
            assert_eq!(theirs.to_vec()?, Vec::from_iter(0..1000));
            return theirs.fill(7);
        }
        let buffer = counting(&context, Kind::DevicePinned, 1000)?;
        // SAFETY: as above.
        let handle = unsafe { buffer.export_handle() }?;
        let bytes: Vec<_> = bytemuck::bytes_of(&handle).iter().map(u8::to_string).collect();
        run_again(&bytes.join(","), &[]);
        assert_eq!(buffer.to_vec()?, [7; 1000]);
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_dma_buf_covers_communication_memory_of_any_size() -> Result<()> {
        let context = Context::cuda(0)?;
        // This leaves the driver's next small allocation in the middle of a page.
        let _before = context.alloc::<u8>(Kind::Device, 1)?;
        for bytes in [0, 1, 4097, (2 << 20) + 1] {
            let buffer = context.alloc::<u8>(Kind::Communication, bytes)?;
            assert_eq!(buffer.as_ptr().addr() % 4096, 0);
            // SAFETY: the dma-buf is dropped first, and its memory is not touched.
            let mut dma_buf = fs::File::from(unsafe { buffer.export_dma_buf() }?);
            assert!(dma_buf.seek(SeekFrom::End(0)).unwrap() >= bytes.max(1) as u64);
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs two GPUs"]
    fn two_devices_take_turns_on_one_thread() -> Result<()> {
        let contexts = [Context::cuda(0)?, Context::cuda(1)?];
        let mut sides = Vec::new();
        for context in &contexts {
            let (stream, pool) = (context.stream()?, context.pool(Kind::Device).create()?);
            sides.push((pool.alloc_on::<u64>(&stream, 1 << 20)?, stream));
        }
        for round in 1..10 {
            for (side, (buffer, stream)) in sides.iter_mut().enumerate() {
                stream.fill(buffer, round << (8 * side))?;
            }
        }
        let [(first, _), (second, _)] = &mut sides[..] else { unreachable!() };
        assert!(second.to_vec()?.iter().all(|it| *it == 9 << 8));
        second.copy_from(&*first)?;
        assert!(second.to_vec()?.iter().all(|it| *it == 9));
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_driver_places_memory_that_is_in_no_ledger_of_ours() -> Result<()> {
        let (owner, stranger) = (Context::cuda(0)?, Context::cuda(0)?);
        for (kind, location) in [
            (Kind::Device, Location::Device),
            (Kind::Host, Location::Host),
            (Kind::Pinned, Location::PageLocked),
            (Kind::Mapped, Location::PageLocked),
            (Kind::Managed(Attachment::Host), Location::Managed),
        ] {
            let buffer = owner.alloc::<u8>(kind, 100)?;
            assert_eq!(stranger.locate(buffer.slice(99..)?.as_ptr())?, location, "{kind}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn copies_through_host_memory_wait_for_the_work_before_them() -> Result<()> {
        let context = Context::cuda(0)?;
        let streams = [context.stream()?, context.stream()?];
        let mut slow = context.alloc::<u8>(Kind::Device, 256 << 20)?;
        let mut last = counting(&context, Kind::Device, 1000)?;
        let route =
            [Kind::Pinned, Kind::Host, Kind::Device, Kind::Host, Kind::Mapped, Kind::Device];
        let stops = route.map(|kind| context.alloc::<u32>(kind, 1000));
        // Dropping a buffer would wait for its streams.
        let mut passed = Vec::new();
        for (next, stream) in stops.into_iter().zip(streams.iter().cycle()) {
            let mut next = next?;
            stream.fill(&mut slow, 1)?;
            stream.copy(&mut next, &last)?;
            passed.push(std::mem::replace(&mut last, next));
        }
        assert_eq!(last.to_vec()?, Vec::from_iter(0..1000));
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_fill_of_any_width_crosses_the_pieces_of_a_pool() -> Result<()> {
        fn check<const N: usize>(context: &Context) -> Result<()>
        where
            [u8; N]: Pod,
        {
            let (pool, value) =
                (context.pool(Kind::Device).create()?, std::array::from_fn(|it| it as u8));
            // The first piece is mapped for this one, and the second for the rest of the next.
            let _first = pool.alloc::<u8>(1)?;
            let mut buffer = pool.alloc::<[u8; N]>((3 << 20) / N)?;
            buffer.slice_mut(1..)?.fill(value)?;
            let elements = buffer.to_vec()?;
            assert!(elements[0] == [0; N] && elements[1..].iter().all(|it| *it == value), "{N}");
            Ok(())
        }
        let context = Context::cuda(0)?;
        [check::<2>, check::<3>, check::<4>, check::<8>, check::<100>]
            .iter()
            .try_for_each(|check| check(&context))
    }
}
