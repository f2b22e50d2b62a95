//! The `rta-edge` binary. It sets up the allocator and runs the library's command line.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // On huge pages a server's small heap takes 15 MB more, so mimalloc is built not to ask for them. It then
    // forbids them to the whole process, but the audience table needs them. If this fails, lookups are only slower.
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    rta_edge::run()
}
