//! Memory for the large tables that requests read at random.

use std::io;

use memmap2::{Advice, MmapMut, MmapOptions};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Returns at least this many zero bytes, in a mapping of their own. Bytes that are never touched take no memory.
pub fn map(bytes: usize) -> io::Result<MmapMut> {
    // Linux aligns a mapping to huge pages only if its length is a multiple of their size.
    let length = if bytes < HUGE_PAGE_BYTES { bytes } else { bytes.next_multiple_of(HUGE_PAGE_BYTES) };
    let memory = MmapOptions::new().len(length).map_anon()?;
    // This is only a hint: without huge pages a lookup is slower, and still right.
    let _ = memory.advise_range(Advice::HugePage, 0, bytes - bytes % HUGE_PAGE_BYTES);
    Ok(memory)
}

/// Asks the processor to load a byte into its cache. Except on x86-64 this is a plain read, which overlaps less with
/// other work.
#[inline]
pub fn prefetch<Byte: Copy>(memory: &[Byte], offset: usize) {
    let Some(byte) = memory.get(offset) else { return };
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(*byte);
}
