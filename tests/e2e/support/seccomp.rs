use std::{io, os::unix::process::CommandExt, process::Command};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::Node;

/// As Docker's default seccomp profile does.
pub fn serve_with_io_uring_blocked(node: &Node) -> Command {
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    let (rules, refusal) = (calls.map(|call| (call, vec![])).into(), SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    let mut serve = node.command(&["serve"]);
    // SAFETY: between fork and exec this makes two system calls, and allocates nothing.
    unsafe { serve.pre_exec(move || seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error())) };
    serve
}
