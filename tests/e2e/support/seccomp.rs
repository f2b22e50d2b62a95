//! Takes system calls away from a child.

use std::{io, os::unix::process::CommandExt, process::Command};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// As Docker's default seccomp profile does.
pub fn with_io_uring_blocked(mut command: Command) -> Command {
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    let (rules, refusal) = (calls.map(|call| (call, vec![])).into(), SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    // SAFETY: between fork and exec this makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(move || seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error())) };
    command
}
