//! Queues log lines on the request path, for another thread to write to their files.
//!
//! A file is opened anew for each batch, so it can be moved or deleted at any time.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::Duration,
};

use anyhow::{Context, Result};
use crossbeam_queue::SegQueue;
use parking_lot::Mutex;

use crate::limits;

/// Once this much is queued, it is written without waiting for the interval to end.
const BATCH_BYTES: usize = limits::UNWRITTEN_LOG_BYTES / 16;

/// A queue of lines, each with the file that it is for, bounded by `limits::UNWRITTEN_LOG_BYTES`.
#[derive(Default)]
pub struct LogWriter {
    lines: SegQueue<(Arc<Path>, Vec<u8>)>,
    /// The memory that the queued lines hold.
    bytes: AtomicUsize,
    /// The thread that calls `flush_when_due`.
    writing_thread: OnceLock<Thread>,
    /// Held by `flush`, so that the last call returns only once every line offered before it has been written.
    write_lock: Mutex<()>,
    /// The number of lines written.
    pub written: AtomicU64,
    /// The number of lines lost because the queue was full or their file could not be written.
    pub dropped: AtomicU64,
}

impl LogWriter {
    /// Queues a line, which must have no line break. If the queue is full, the line is dropped and counted.
    pub fn offer(&self, file: &Arc<Path>, line: Vec<u8>) {
        if self.bytes.load(Relaxed) + line.capacity() > limits::UNWRITTEN_LOG_BYTES {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        let size = line.capacity();
        let queued = self.bytes.fetch_add(size, Relaxed);
        self.lines.push((file.clone(), line));
        // Only the line that completes a batch wakes the writer.
        if (queued + 1..=queued + size).contains(&BATCH_BYTES)
            && let Some(thread) = self.writing_thread.get()
        {
            thread.unpark();
        }
    }

    /// Waits for `interval`, or until a whole batch is queued, and then flushes. Call it always from the same thread.
    pub fn flush_when_due(&self, interval: Duration) -> Result<()> {
        self.writing_thread.get_or_init(thread::current);
        if self.bytes.load(Relaxed) < BATCH_BYTES {
            thread::park_timeout(interval);
        }
        self.flush()
    }

    /// Appends the queued lines to their files, blocking on the disk. It tries every file, and returns the first error.
    pub fn flush(&self) -> Result<()> {
        let _guard = self.write_lock.lock();
        let mut batches = BTreeMap::<_, (Vec<u8>, u64)>::new();
        for (file, line) in (0..self.lines.len()).map_while(|_| self.lines.pop()) {
            self.bytes.fetch_sub(line.capacity(), Relaxed);
            let (text, lines) = batches.entry(file).or_default();
            text.extend_from_slice(&line);
            text.push(b'\n');
            *lines += 1;
        }
        let write = |(file, (text, lines)): (Arc<Path>, (Vec<u8>, u64))| {
            let outcome =
                append(&file, &text).with_context(|| format!("cannot write {}, so lines are lost", file.display()));
            let counter = if outcome.is_ok() { &self.written } else { &self.dropped };
            counter.fetch_add(lines, Relaxed);
            outcome
        };
        Vec::from_iter(batches.into_iter().map(write)).into_iter().collect()
    }
}

fn append(path: &Path, text: &[u8]) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    // Other users may not read the file, because its lines hold people's ids.
    let mut file = File::options().create(true).append(true).mode(0o640).open(path)?;
    let length = file.metadata()?.len();
    // A failed write is truncated away. A full disk would otherwise leave part of a line, and spoil the next one too.
    file.write_all(text).inspect_err(|_| drop(file.set_len(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_batch_is_written_without_waiting_for_the_interval() {
        let folder = tempfile::tempdir().unwrap();
        let file = Arc::from(folder.path().join("log"));
        let log = Arc::new(LogWriter::default());
        let (done, is_done) = std::sync::mpsc::channel();
        let writer = log.clone();
        thread::spawn(move || done.send(writer.flush_when_due(Duration::from_secs(3600))));
        log.writing_thread.wait();
        (0..4).for_each(|_| log.offer(&file, vec![b'x'; BATCH_BYTES / 4]));
        is_done.recv_timeout(Duration::from_secs(60)).unwrap().unwrap();
        log.flush().unwrap();
        assert_eq!(fs::read(&file).unwrap().len(), BATCH_BYTES + 4);
    }
}
