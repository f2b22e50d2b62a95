//! Parses the range of addresses with which a row starts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{bits, error::Error};

/// A range of addresses. Both ends are included, and an IPv4 address is kept as the IPv6 address that maps it.
#[derive(Clone, Copy, PartialEq)]
pub struct Range {
    pub first: u128,
    pub last: u128,
}

impl Range {
    /// Returns `None` if the prefix is longer than the address.
    pub fn of_network(network: IpAddr, prefix_length: u32) -> Option<Self> {
        let width: u32 = if network.is_ipv4() { 32 } else { 128 };
        let hosts = u128::MAX.unbounded_shr(128 - width.checked_sub(prefix_length)?);
        Some(Self { first: bits(network) & !hosts, last: bits(network) | hosts })
    }

    /// Returns a row's range, and how many of its cells that takes.
    pub fn parse(cells: &[&str]) -> Result<(Self, usize), Error> {
        let fault = |cell: &str| Error::NotARange(cell.into());
        let textual_address = |text| address(text, false).filter(|_| !is_number(text)).ok_or_else(|| fault(cells[0]));
        if let Some((network, length)) = cells[0].split_once('/') {
            let network = textual_address(network)?;
            let range = length.parse().ok().and_then(|length| Self::of_network(network, length));
            let range = range.ok_or_else(|| fault(cells[0]))?;
            return if range.first == bits(network) { Ok((range, 1)) } else { Err(Error::HostBits(cells[0].into())) };
        }
        let (first, last, taken) = match (cells[0].split_once(['-', '~', '–']), cells) {
            (Some((first, last)), _) => (first.trim(), last.trim(), 1),
            (None, [first, last, ..]) => (*first, *last, 2),
            (None, _) => {
                let only = bits(textual_address(cells[0])?);
                return Ok((Self { first: only, last: only }, 1));
            }
        };
        let number = |cell: &str| cell.parse::<u128>().ok();
        // In a table of numbers, the first IPv6 range starts at 0.
        let is_wide = number(last) > Some(u32::MAX.into());
        let has_index =
            is_number(first) && (!is_number(last) || cells.get(taken).and_then(|next| number(next)) >= number(last));
        let [first, last] = [first, last].map(|cell| address(cell, is_wide).ok_or_else(|| fault(cell)));
        match (first?, last?) {
            _ if has_index => Err(Error::RowNumber),
            (first, last) if first.is_ipv4() != last.is_ipv4() => Err(Error::MixedFamilies),
            (first, last) if first > last => Err(Error::Reversed),
            (IpAddr::V4(first), IpAddr::V4(last)) if is_netmask(first, last) => Err(Error::Netmask(last)),
            (first, last) => Ok((Self { first: bits(first), last: bits(last) }, taken)),
        }
    }

    /// Returns true if the two cells give this range again, as some tables do to have it as numbers too.
    pub fn is_repeated_by(self, cells: &[&str]) -> bool {
        cells.len() >= 2
            && cells[0].starts_with(|c: char| c.is_ascii_digit())
            && Self::parse(&cells[..2]).is_ok_and(|again| again == (self, 2))
    }
}

/// Returns true if the cell resembles an address. A mistyped one does too, so that it is refused and not taken for a
/// title.
pub fn is_like_an_address(cell: &str) -> bool {
    let digits = cell.matches(char::is_numeric).count();
    let letters = cell.matches(char::is_alphabetic).count();
    let is_ipv6 = cell.contains(':') && cell.chars().all(|c| c.is_ascii_hexdigit() || ".:/- ".contains(c));
    is_ipv6 || digits > 0 && (letters == 0 || digits > letters && !cell.contains(' '))
}

/// Returns true if the word has the dots or colons of an address, which a date or a time does not.
pub fn is_punctuated_as_an_address(word: &str) -> bool {
    is_like_an_address(word)
        && (word.matches('.').count() >= 3 || word.contains("::") || word.matches(':').count() >= 7)
}

pub fn is_number(cell: &str) -> bool {
    cell.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns true if `last` must be a netmask. No real range starts among devices' addresses and ends in 255.0.0.0/8,
/// unless it runs to the very last address.
fn is_netmask(first: Ipv4Addr, last: Ipv4Addr) -> bool {
    first.octets()[0] < 224 && last.octets()[0] == 255 && !last.is_broadcast()
}

/// Parses an address, or a number that stands for one. With `is_wide`, a number is an IPv6 address.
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
