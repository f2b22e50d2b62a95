//! Reads this process's use of CPU, memory and file descriptors from the kernel. A reading needs no free descriptor,
//! because it is wanted most when there is none.

use std::{
    fs::{self, File},
    io::{self, Seek},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

const DESCRIPTORS: &str = "/proc/self/fd";
/// The unit of times in /proc, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

/// Takes readings of this process. It keeps `/proc/self/status` open for them.
pub struct Process {
    status: Option<Mutex<File>>,
    /// The start time is worked out once, so that a stepped clock does not look like a restart.
    started_at: Option<Duration>,
}

/// One reading of the process's resources. A value is `None` if it cannot be known, as where /proc is not mounted.
pub struct Usage {
    /// When the process started, as the time since the Unix epoch.
    pub started_at: Option<Duration>,
    pub cpu_time: Duration,
    pub resident_bytes: Option<u64>,
    pub virtual_bytes: Option<u64>,
    pub open_descriptors: Option<u64>,
    pub max_descriptors: Option<u64>,
}

impl Process {
    pub fn open() -> Self {
        Self { status: File::open("/proc/self/status").ok().map(Mutex::new), started_at: started_at() }
    }

    pub fn usage(&self) -> Usage {
        let status = self.read_status().unwrap_or_default();
        let bytes = |name: &str| {
            let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"))?;
            Some(kibibytes.trim().parse::<u64>().ok()? << 10)
        };
        Usage {
            started_at: self.started_at,
            cpu_time: read_clock(ClockId::ProcessCPUTime),
            resident_bytes: bytes("VmRSS:"),
            virtual_bytes: bytes("VmSize:"),
            open_descriptors: descriptors_by_size().or_else(descriptors_by_listing),
            max_descriptors: getrlimit(Resource::Nofile).current,
        }
    }

    fn read_status(&self) -> Option<String> {
        let mut file = self.status.as_ref()?.lock();
        file.rewind().and_then(|()| io::read_to_string(&*file)).ok()
    }
}

fn read_clock(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

fn started_at() -> Option<Duration> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The start time is the 22nd field. Counting starts after the second, which is the program's name in brackets and
    // may hold anything.
    let ticks_after_boot: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let age = read_clock(ClockId::Boottime).saturating_sub(TICK.mul_f64(ticks_after_boot as f64));
    SystemTime::UNIX_EPOCH.elapsed().ok()?.checked_sub(age)
}

/// Returns the number of open descriptors, which Linux 6.2 and later give as the folder's size. Earlier kernels give 0,
/// and so `None`.
fn descriptors_by_size() -> Option<u64> {
    Some(fs::metadata(DESCRIPTORS).ok()?.len()).filter(|&size| size > 0)
}

/// Counts the open descriptors by listing them. If none is free for the listing, the count is the limit.
fn descriptors_by_listing() -> Option<u64> {
    match fs::read_dir(DESCRIPTORS) {
        // One of the entries is the descriptor of the listing itself.
        Ok(entries) => (entries.count() as u64).checked_sub(1),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => getrlimit(Resource::Nofile).current,
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listing_for_older_kernels_counts_open_files() {
        // Tests on other threads open and close a few files of their own.
        let files: Vec<File> = (0..500).map(|_| File::open("/dev/null").unwrap()).collect();
        let with_files = descriptors_by_listing().unwrap();
        drop(files);
        let without = descriptors_by_listing().unwrap();
        assert!(with_files > 500 && without < with_files, "{with_files}, then {without}");
    }
}
