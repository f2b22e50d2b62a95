//! Builds a worker's runtime on io_uring or, where that is blocked, on epoll. monoio would fall back silently.

use std::io;

use monoio::{FusionRuntime, IoUringDriver, LegacyDriver, RuntimeBuilder, time::TimeDriver};
use rustix::io::Errno;

const SUBMISSIONS: u32 = 1024;
const COMPLETIONS: u32 = 8192;

pub(super) type Runtime = FusionRuntime<TimeDriver<IoUringDriver>, TimeDriver<LegacyDriver>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Driver {
    IoUring,
    Epoll { why: String },
}

impl Driver {
    pub fn name(&self) -> &'static str {
        if *self == Self::IoUring { "io_uring" } else { "epoll" }
    }
}

pub(super) fn build() -> io::Result<(Runtime, Driver)> {
    // Deferring the kernel's task work to our own calls saves interrupts, and needs Linux 6.1.
    let ring = ring(|flags| flags.setup_single_issuer().setup_defer_taskrun())
        .or_else(|_| ring(|flags| flags.setup_coop_taskrun()))
        .or_else(|_| ring(|flags| flags));
    let why = match ring {
        Ok(runtime) if monoio::utils::detect_uring() => return Ok((runtime, Driver::IoUring)),
        Ok(_) => "it lacks operations that Linux 5.6 added, or MONOIO_FORCE_LEGACY_DRIVER is set".into(),
        Err(error) => format!("{error}. {}", remedy(&error)),
    };
    Ok((RuntimeBuilder::<LegacyDriver>::new().enable_timer().build()?.into(), Driver::Epoll { why }))
}

fn ring(set: impl Fn(&mut old_uring::Builder) -> &mut old_uring::Builder) -> io::Result<Runtime> {
    let mut flags = old_uring::IoUring::builder();
    set(flags.setup_cqsize(COMPLETIONS));
    let builder = RuntimeBuilder::<IoUringDriver>::new().with_entries(SUBMISSIONS).uring_builder(flags);
    Ok(builder.enable_timer().build()?.into())
}

fn remedy(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::NOMEM) => "Raise the locked-memory limit: `ulimit -l`, or LimitMEMLOCK in a systemd unit",
        _ => {
            "It needs Linux 5.6 or later, the sysctl kernel.io_uring_disabled=0, and a seccomp profile that allows \
             io_uring_setup, io_uring_enter and io_uring_register, which Docker's default does not"
        }
    }
}
