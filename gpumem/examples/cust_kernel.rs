//! Launches a kernel with `cust`, on a pool's buffers and one of our streams.
//!
//! `cargo run -p farside-gpumem --features cust --example cust_kernel`

use cust::prelude::{CudaFlags, Device, Module, launch};
use farside_gpumem::{Context, Kind};

/// `y[i] += a * x[i]`, with a thread for each element.
const PTX: &str = "
.version 6.0
.target sm_50
.address_size 64
.visible .entry axpy(.param .f32 a, .param .u64 x, .param .u64 y) {
    .reg .u32 %block, %width, %thread, %i;
    .reg .u64 %x, %y;
    .reg .f32 %a, %xi, %yi;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %i, %block, %width, %thread;
    ld.param.f32 %a, [a];
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    mad.wide.u32 %x, %i, 4, %x;
    mad.wide.u32 %y, %i, 4, %y;
    ld.f32 %xi, [%x];
    ld.f32 %yi, [%y];
    fma.rn.f32 %yi, %a, %xi, %yi;
    st.f32 [%y], %yi;
    ret;
}";
const BLOCKS: u32 = 64;
const THREADS: u32 = 256;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Both hold the GPU's primary context, so either may be dropped first.
    let context = Context::cuda(0)?;
    cust::init(CudaFlags::empty())?;
    let _current = cust::context::Context::new(Device::get_device(0)?)?;
    let module = Module::from_ptx(PTX, &[])?;

    let (stream, pool) = (context.stream()?, context.pool(Kind::Device).create()?);
    let len = (BLOCKS * THREADS) as usize;
    let (mut x, mut y) = (pool.alloc_on::<f32>(&stream, len)?, pool.alloc_on::<f32>(&stream, len)?);
    stream.fill(&mut x, 2.0)?;
    stream.fill(&mut y, 1.0)?;

    {
        let (x, y, stream) = (stream.lend(&x)?, stream.lend_mut(&mut y)?, stream.as_cust()?);
        // SAFETY: these are the kernel's parameters, and there are as many elements as threads.
        unsafe {
            launch!(module.axpy<<<BLOCKS, THREADS, 0, stream>>>(3.0_f32, x.pointer(), y.pointer()))
        }?;
    }

    // This waits for the kernel.
    assert_eq!(y.to_vec()?, vec![7.0; len]);
    println!("{len} elements are right on {}", context.name());
    Ok(())
}
