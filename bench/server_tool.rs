//! A helper for `bench/run` and `bench/fleet`. It runs two of the baseline servers, generates the workload, and writes
//! the report.

mod ids;
mod server;
mod workload;
mod year_of_results;

use std::{
    io::{self, BufWriter, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use clap::Parser;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use server::{delay, fixed, floor, idle, report};
use socket2::{Domain, Socket, Type};

#[derive(Parser)]
enum Command {
    /// Serve a fixed reply on bare io_uring
    Floor {
        port: u16,
        #[arg(long)]
        gather: bool,
    },
    /// Serve a fixed reply with hyper on Tokio
    Hyper { port: u16 },
    /// Relay PORT to TO_PORT, and add this many milliseconds to each round trip
    Delay { port: u16, to_port: u16, milliseconds: u64 },
    /// Run a program with io_uring blocked, as Docker's default seccomp profile has it
    WithoutIoUring {
        program: PathBuf,
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Print the first IDS ids, one MD5 a line
    Ids { ids: u64 },
    /// Print a table that puts the first IDS ids into audiences
    Tags { ids: u64 },
    /// Print a table that makes people of the first IDS ids
    People { ids: u64 },
    /// Print the flags with which to import that table
    PeopleColumns,
    /// Print a policy of 16, 64 or 256 strategies over those audiences
    Policy {
        strategies: u32,
        #[command(flatten)]
        options: workload::PolicyOptions,
    },
    /// Store a year of daily totals for tenant `shop`, with this many strategies on two channels
    YearOfResults { settings: PathBuf, strategies: u32 },
    /// Print how many bytes each of CONNECTIONS idle connections adds to the process
    Idle { port: u16, pid: u32, connections: usize },
    /// Print the medians and ratios of the runs in a file, and draw them
    Report { runs: PathBuf, chart: PathBuf },
}

fn main() -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 20, io::stdout().lock());
    match Command::parse() {
        Command::Floor { port, gather } => floor::serve(&listen(port)?, gather)?,
        Command::Hyper { port } => fixed::serve(listen(port)?)?,
        Command::Delay { port, to_port, milliseconds } => {
            delay::serve(&listen(port)?, to_port, Duration::from_millis(milliseconds))?;
        }
        Command::WithoutIoUring { program, arguments } => {
            block_io_uring()?;
            return Err(std::process::Command::new(program).args(arguments).exec().into());
        }
        Command::YearOfResults { settings, strategies } => year_of_results::store(&settings, strategies)?,
        Command::Ids { ids } => (0..ids).try_for_each(|id| ids::write_line(&mut out, id, b""))?,
        Command::Tags { ids } => workload::write_tags(&mut out, ids)?,
        Command::People { ids } => workload::write_people(&mut out, ids)?,
        Command::PeopleColumns => {
            workload::PEOPLE_COLUMNS.split(' ').try_for_each(|flag| writeln!(out, "--column={flag}"))?;
        }
        Command::Policy { strategies, options } => workload::write_policy(&mut out, strategies, options)?,
        Command::Idle { port, pid, connections } => {
            writeln!(out, "{:.0}", idle::bytes_per_connection(port, pid, connections)?)?;
        }
        Command::Report { runs, chart } => report::write(&mut out, &runs, &chart)?,
    }
    Ok(out.flush()?)
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    socket.listen(65_535)?;
    Ok(socket.into())
}

fn block_io_uring() -> Result<()> {
    let rules = [(libc::SYS_io_uring_setup, vec![])].into();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
