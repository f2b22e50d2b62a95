//! Reads text as numbered lines of bounded length, which may end in LF, CRLF or CR.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use crate::{limits, text};

const BUFFER_BYTES: usize = 64 << 10;

/// A cursor over a file's lines. It holds one line at a time.
pub struct Lines<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    line: String,
    number: u64,
}

impl<'a> Lines<'a> {
    /// Decodes the bytes. Returns a copy of the first lines as a sample, and a cursor that starts at the first line.
    pub fn sampled(bytes: impl Read + 'a) -> io::Result<(String, Self)> {
        let mut start = Self::over(LineFeeds { text: text::decoded(bytes), after_return: false });
        let mut sample = String::new();
        let mut filled_lines = 0;
        while filled_lines < limits::SAMPLE_LINES && sample.len() < limits::SAMPLE_BYTES && start.advance()? {
            filled_lines += usize::from(!start.line().trim().is_empty());
            sample.extend([start.line(), "\n"]);
        }
        let lines = Self::over(Cursor::new(sample.clone()).chain(start.reader));
        Ok((sample, lines))
    }

    /// Makes a cursor over text that is already UTF-8, with lines that end in LF.
    pub fn over(text: impl Read + 'a) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)), line: String::new(), number: 0 }
    }

    /// Moves to the next line. Returns false at the end of the text.
    pub fn advance(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.number += 1;
        let read = (&mut self.reader).take(limits::LINE_BYTES as u64 + 1).read_line(&mut self.line);
        let is_cut_in_a_character =
            |error: &io::Error| error.kind() == io::ErrorKind::InvalidData && error.get_ref().is_none();
        if self.line.ends_with('\n') {
            self.line.pop();
        } else if self.line.len() > limits::LINE_BYTES || read.as_ref().is_err_and(is_cut_in_a_character) {
            return Err(io::Error::other(format!("line {} is longer than {} bytes", self.number, limits::LINE_BYTES)));
        }
        Ok(read? > 0)
    }

    pub fn line(&self) -> &str {
        &self.line
    }

    pub fn replace_line(&mut self, line: String) {
        self.line = line;
    }

    pub fn number(&self) -> u64 {
        self.number
    }
}

/// Turns CRLF and CR into LF.
struct LineFeeds<R> {
    text: R,
    after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.text.read(buffer)?;
            if length == 0 || !self.after_return && !buffer[..length].contains(&b'\r') {
                return Ok(length);
            }
            let mut kept = 0;
            for at in 0..length {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.after_return && byte == b'\n'));
                self.after_return = byte == b'\r';
            }
            // Returning 0 would signal the end of the text, so read again if every byte was dropped.
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crlf_that_arrives_in_two_pieces_ends_one_line() {
        let pieces = b"abcd\r".chain(&b"\n"[..]).chain(&b"b\rc\r\n\nd"[..]);
        assert_eq!(Lines::sampled(pieces).unwrap().0, "abcd\nb\nc\n\nd\n");
    }

    #[test]
    fn an_endless_line_is_refused() {
        for filler in ["a", "流"] {
            let line = filler.repeat(limits::LINE_BYTES + 1);
            assert!(Lines::sampled(line.as_bytes()).is_err_and(|error| error.to_string().contains("line 1 is longer")));
        }
    }
}
