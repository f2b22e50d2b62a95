//! Reads a CSV of IP ranges. docs/regions.md gives the format.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs::File,
    io::Read,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::Path,
};

use super::{Regions, bits};
use crate::{
    config::Problem,
    limits,
    text::{self, quoted},
};

const FORM: &str = "write FIRST,LAST,REGION or NETWORK/LENGTH,REGION";

struct Row {
    first: u128,
    last: u128,
    place: u32,
    line: u32,
}

pub fn read(path: &Path) -> Result<Regions, Problem> {
    let at = |line: u32, message: String| Problem { file: path.into(), line: Some(line as usize), message };
    let unreadable = |error: &dyn std::fmt::Display| Problem::of_file(path, error);
    let (mut rest, mut start) = (text::decoded(File::open(path).map_err(|error| unreadable(&error))?), Vec::new());
    rest.by_ref().take(limits::SAMPLE_BYTES as u64).read_to_end(&mut start).map_err(|error| unreadable(&error))?;
    let line_end = if start.contains(&b'\n') { b'\n' } else { b'\r' };
    let (title_lines, delimiter) = first_row(&start, line_end)
        .ok_or_else(|| Problem::of_file(path, format!("no row starts with an IP range; {FORM}")))?;
    let titles: usize = start.split_inclusive(|&byte| byte == line_end).take(title_lines).map(<[u8]>::len).sum();

    let header = String::from_utf8_lossy(&start[..titles]);

    let mut form = csv::ReaderBuilder::new();
    form.has_headers(false).flexible(true).delimiter(delimiter).terminator(csv::Terminator::Any(line_end));
    let mut reader = form.from_reader(start[titles..].chain(rest).take(limits::LINE_BYTES as u64));
    let (mut regions, mut places) = (Regions { has_file: true, ..Regions::default() }, HashMap::new());
    let (mut rows, mut record, mut line) = (Vec::new(), csv::StringRecord::new(), title_lines as u32);
    while reader.read_record(&mut record).map_err(|error| unreadable(&error))? {
        // A record's own position is from before any empty lines, and the reader's is from after its line end.
        line = (line + 1).max(title_lines as u32 + reader.position().line() as u32 - 1);
        if reader.get_ref().limit() == 0 {
            return Err(at(
                line,
                format!("a row may have at most {} bytes; is a quote left open?", limits::LINE_BYTES),
            ));
        }
        reader.get_mut().set_limit(limits::LINE_BYTES as u64);
        let cells = Vec::from_iter(record.iter().map(|cell| cell.trim().trim_matches('"')));
        if cells.iter().any(|cell| cell.contains(['\n', '\r'])) {
            return Err(at(line, "a quote is left open, on this line or before it".into()));
        }
        // Tables that were joined repeat their header.
        let is_header = cells.len() > 1 && cells[..2].iter().all(|cell| !cell.is_empty() && header.contains(cell));
        if cells.iter().all(|cell| cell.is_empty())
            || cells[0].starts_with('#')
            || is_header && !is_like_an_address(cells[0])
        {
            continue;
        }
        if rows.len() == limits::REGION_ROWS {
            return Err(at(line, format!("a table may have at most {} ranges", limits::REGION_ROWS)));
        }
        let (first, last, names) = range(&cells).map_err(|message| at(line, message))?;
        let place = regions.place(names, &mut places).map_err(|message| at(line, message))?;
        rows.push(Row { first, last, place, line });
    }
    regions.lay_out(rows).map_err(|(line, message)| at(line, message))?;
    Ok(regions)
}

/// How many lines come before the first that starts as an address does, and what separates that one's cells.
fn first_row(start: &[u8], line_end: u8) -> Option<(usize, u8)> {
    let lines = start.split(|&byte| byte == line_end).enumerate();
    let written = lines.filter(|(_, line)| line.trim_ascii().first().is_some_and(|&byte| byte != b'#'));
    written.take(limits::TITLE_LINES).find_map(|(number, line)| {
        let end = line.iter().position(|byte| b",;|\t".contains(byte));
        let cell = String::from_utf8_lossy(&line[..end.unwrap_or(line.len())]);
        is_like_an_address(cell.trim().trim_matches('"')).then(|| (number, end.map_or(b',', |end| line[end])))
    })
}

/// A mistyped address is then refused, and not taken for a title.
fn is_like_an_address(cell: &str) -> bool {
    let (digits, letters) = (cell.matches(char::is_numeric).count(), cell.matches(char::is_alphabetic).count());
    let is_ipv6 = cell.contains(':') && cell.chars().all(|c| c.is_ascii_hexdigit() || ".:/- ".contains(c));
    is_ipv6 || digits > 0 && (letters == 0 || digits > letters && !cell.contains(' '))
}

/// A row's first and last address, and the cells after them.
fn range<'a>(cells: &'a [&'a str]) -> Result<(u128, u128, &'a [&'a str]), String> {
    let fault = |cell: &str| format!("{} is not an IP address or range; {FORM}", quoted(cell));
    if let Some((network, length)) = cells[0].split_once('/') {
        let network = address(network, false).filter(|_| !is_number(network)).ok_or_else(|| fault(cells[0]))?;
        let width: u32 = if network.is_ipv4() { 32 } else { 128 };
        let host_bits = length.parse().ok().and_then(|length| width.checked_sub(length));
        let hosts = u128::MAX.unbounded_shr(128 - host_bits.ok_or_else(|| fault(cells[0]))?);
        if bits(network) & hosts != 0 {
            return Err(format!("{} does not start where a network of that length does", quoted(cells[0])));
        }
        return Ok((bits(network), bits(network) | hosts, &cells[1..]));
    }
    let ((first, last), names) = match (cells[0].split_once('-'), cells) {
        (Some((first, last)), _) => ((first.trim(), last.trim()), &cells[1..]),
        (None, [first, last, names @ ..]) => ((*first, *last), names),
        (None, _) => return Err(fault(cells[0])),
    };
    let number = |cell: &str| cell.parse::<u128>().ok();
    // In a table of numbers, the first IPv6 range starts at 0.
    let is_wide = number(last) > Some(u32::MAX.into());
    let has_index =
        is_number(first) && (!is_number(last) || names.first().and_then(|next| number(next)) >= number(last));
    let [first, last] = [first, last].map(|cell| address(cell, is_wide).ok_or_else(|| fault(cell)));
    match (first?, last?) {
        _ if has_index => Err("the first cell seems to be the row's number; take that column out".into()),
        (first, last) if first.is_ipv4() != last.is_ipv4() => Err("this range mixes IPv4 and IPv6".into()),
        (first, last) if first > last => Err("this range ends before it starts".into()),
        (IpAddr::V4(first), IpAddr::V4(last)) if is_netmask(first, last) => Err(format!("{last} is a netmask; {FORM}")),
        (first, last) => Ok((bits(first), bits(last), names)),
    }
}

fn is_number(cell: &str) -> bool {
    cell.bytes().all(|byte| byte.is_ascii_digit())
}

/// No range that ends so high starts among the addresses that devices have, unless it is all the rest.
fn is_netmask(first: Ipv4Addr, last: Ipv4Addr) -> bool {
    first.octets()[0] < 224 && last.octets()[0] == 255 && !last.is_broadcast()
}

fn address(text: &str, is_wide: bool) -> Option<IpAddr> {
    match text.parse::<u128>() {
        Ok(number) if is_wide => Some(Ipv6Addr::from_bits(number).into()),
        Ok(number) => Some(Ipv4Addr::from_bits(number.try_into().ok()?).into()),
        // Tables that are sorted as text pad each part with zeros.
        Err(_) => text.parse().ok().or_else(|| {
            let parts: Vec<u8> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
            Some(<[u8; 4]>::try_from(parts).ok()?.into())
        }),
    }
}

impl Regions {
    fn place(&mut self, cells: &[&str], known: &mut HashMap<Vec<u32>, u32>) -> Result<u32, String> {
        if cells.is_empty() {
            return Err(format!("this row names no region; {FORM}"));
        }
        let mut numbers = Vec::new();
        for &name in cells.iter().filter(|&&name| name != "0" && (name == "NA" || !text::is_missing(name))) {
            text::check_label("a region's name", name)?;
            let next = self.numbers.len() as u32;
            let number = self.number(name).unwrap_or_else(|| *self.numbers.entry(name.into()).or_insert(next));
            numbers.extend(Some(number).filter(|number| !numbers.contains(number)));
            if numbers.len() > limits::REGIONS_PER_ROW {
                return Err(format!("a row may name at most {} regions", limits::REGIONS_PER_ROW));
            }
        }
        if numbers.is_empty() {
            return Ok(0);
        }
        Ok(*known.entry(numbers).or_insert_with_key(|numbers| {
            self.places.push(numbers[..].into());
            self.places.len() as u32 - 1
        }))
    }

    /// A range within another replaces it there. Any other overlap is an error, with its line.
    fn lay_out(&mut self, mut rows: Vec<Row>) -> Result<(), (u32, String)> {
        rows.sort_unstable_by_key(|row| (row.first, Reverse(row.last), row.line));
        let mut open: Vec<&Row> = Vec::new();
        for row in rows.iter().map(Some).chain([None]) {
            while let Some(ended) = open.pop_if(|outer| row.is_none_or(|row| outer.last < row.first)) {
                if let Some(next) = ended.last.checked_add(1) {
                    self.begin(next, open.last().map_or(0, |outer| outer.place));
                }
            }
            let Some(row) = row else { break };
            match open.last() {
                Some(outer) if outer.last < row.last => {
                    let message = format!("this range overlaps that of line {}, and is not within it", outer.line);
                    return Err((row.line, message));
                }
                Some(twin) if (twin.first, twin.last) == (row.first, row.last) && twin.place != row.place => {
                    return Err((row.line, format!("line {} gives this range other regions", twin.line)));
                }
                _ => self.begin(row.first, row.place),
            }
            open.push(row);
        }
        Ok(())
    }

    fn begin(&mut self, start: u128, place: u32) {
        if self.starts.pop_if(|last| *last == start).is_some() {
            self.place_from.pop();
        }
        if self.place_from.last() != Some(&place) {
            self.starts.push(start);
            self.place_from.push(place);
        }
    }
}
