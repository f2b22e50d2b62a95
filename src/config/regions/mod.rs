//! Which regions an IP address is in. An IPv4 address is kept as the IPv6 address that maps it, so one sorted list of
//! boundaries serves both.

mod file;

use std::{collections::HashMap, net::IpAddr, path::Path, sync::OnceLock};

use super::Problem;
use crate::text;

/// The region of an address that is missing, or in no range. It is number 0, and alone in place 0.
const UNKNOWN: &str = "unknown";

#[derive(Debug)]
pub struct Regions {
    has_file: bool,
    numbers: HashMap<String, u32>,
    by_essence: OnceLock<HashMap<String, Vec<String>>>,
    /// Each distinct set of regions that a row names.
    places: Vec<Box<[u32]>>,
    /// From each of these addresses up to the next, the place at the same index holds.
    starts: Vec<u128>,
    place_from: Vec<u32>,
}

impl Default for Regions {
    fn default() -> Self {
        let (numbers, places) = ([(UNKNOWN.into(), 0)].into(), vec![[0].into()]);
        Self { has_file: false, numbers, by_essence: OnceLock::new(), places, starts: vec![0], place_from: vec![0] }
    }
}

impl Regions {
    pub fn load(path: Option<&Path>) -> Result<Self, Problem> {
        path.map_or_else(|| Ok(Self::default()), file::read)
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        match self.number(name) {
            _ if !self.has_file => Err("regions need a table of IP ranges; set `regions_file` in the settings".into()),
            Some(_) => Ok(()),
            None => {
                let mut known = Vec::from_iter(self.numbers.keys().map(String::as_str));
                known.sort_unstable();
                Err(text::unknown("region", name, known))
            }
        }
    }

    /// Another of the table's names that was probably meant to be this one.
    pub(super) fn look_alike(&self, name: &str) -> Option<&String> {
        let by_essence = self.by_essence.get_or_init(|| {
            let mut all = HashMap::<_, Vec<_>>::new();
            self.numbers.keys().for_each(|name| all.entry(essence(name)).or_default().push(name.clone()));
            all.retain(|_, names| names.len() > 1);
            all
        });
        by_essence.get(&essence(name))?.iter().filter(|other| *other != name).min()
    }

    /// The numbers of the regions that the address is in.
    pub fn of(&self, address: Option<IpAddr>) -> &[u32] {
        let range = address.map(|address| self.starts.partition_point(|&start| start <= bits(address)) - 1);
        &self.places[range.map_or(0, |range| self.place_from[range] as usize)]
    }
}

/// Its letters and digits, in one case and width, up to anything that may have been meant to end the cell.
fn essence(name: &str) -> String {
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c };
    let cell = name.chars().map(narrow).take_while(|c| !",;|#".contains(*c));
    cell.filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    fn load(text: impl AsRef<[u8]>) -> Result<Regions, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        Regions::load(Some(file.path())).map_err(|problem| format!("{:?}: {}", problem.line, problem.message))
    }

    fn names(regions: &Regions, address: IpAddr) -> Vec<&str> {
        let name = |number| regions.numbers.iter().find(|(_, known)| *known == number).unwrap().0.as_str();
        regions.of(Some(address)).iter().map(name).collect()
    }

    #[test]
    fn an_address_is_in_the_narrowest_of_any_nested_ranges() {
        for mut random in (0..200).map(fastrand::Rng::with_seed) {
            // The last addresses of all, where a range's end has nothing after it.
            let base = [bits(Ipv4Addr::new(10, 0, 0, 0).into()), u128::MAX - 255][random.usize(..2)];
            let address = |offset: u8| Ipv6Addr::from_bits(base + u128::from(offset)).to_canonical();
            let blocks = Vec::from_iter((0..random.u8(1..20)).map(|_| (random.u8(..), random.u8(..8))));
            let row = |&(offset, host_bits): &(u8, u8)| {
                let length = if address(0).is_ipv4() { 32 } else { 128 } - host_bits;
                format!("{}/{length},r{}-{host_bits}\n", address(offset >> host_bits << host_bits), offset >> host_bits)
            };
            let regions = load(String::from_iter(blocks.iter().map(row))).unwrap();
            for offset in 0..=255 {
                let narrowest = blocks.iter().filter(|(at, bits)| at >> bits == offset >> bits).map(|it| it.1).min();
                let name = narrowest.map_or(UNKNOWN.into(), |bits| format!("r{}-{bits}", offset >> bits));
                assert_eq!(names(&regions, address(offset)), [name]);
            }
        }
    }

    #[test]
    fn tables_are_read_as_vendors_and_spreadsheets_write_them() {
        let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        for text in [
            "1.0.1.0,1.0.1.255,CN,福建\n2400:3200::/32,CN".into(),
            "\u{feff}start,end,country,province\r\n\r\n1.0.1.0 , 1.0.1.255,CN,\"福建\"\r\n2400:3200::/32,CN,,\r\n,,,\r\n".into(),
            "\"16777472\",\"16777727\",\"CN\",\"福建\",\"-\"\n\"2400:3200::\",\"2400:3200::9\",\"CN\"\n".into(),
            "# ranges\n1.0.1.0|1.0.1.255|CN|0|福建\n# more\n2400:3200::|2400:3200::9|CN|0|0\n".into(),
            "sep=;\r1.0.1.0-1.0.1.255;CN;福建\r2400:3200::1/128;CN\r".into(),
            "001.000.001.000,001.000.001.255,CN,福建\n2400:3200::/32,CN".into(),
            format!("{}from,to\n16777472-16777727,CN,福建\nfrom,to\n2400:3200::/32,CN", "# licence\n".repeat(30)).into(),
            utf16("\u{feff}网段\t国家\n::ffff:1.0.1.0/120\tCN\t福建\n2400:3200::/32\tCN\n"),
        ] {
            let (regions, shown) = (load(&text).unwrap(), String::from_utf8_lossy(&text));
            for (address, wanted) in
                [("1.0.1.255", &["CN", "福建"][..]), ("2400:3200::1", &["CN"]), ("1.0.2.0", &[UNKNOWN]), ("::1", &[UNKNOWN])]
            {
                assert_eq!(names(&regions, address.parse().unwrap()), wanted, "{address} in {shown}");
            }
        }
    }

    #[test]
    fn a_bad_table_is_refused_with_its_line() {
        for (text, fault) in [
            (&b"ip,name\r\n\r\n1.0.0.0/8,a\r\n\r\n1.2.3.999/8,b\r\n"[..], "Some(5): `1.2.3.999/8` is not"),
            (b"1.2.3.999,1.2.4.0,a\n1.0.0.0/8,a", "Some(1): `1.2.3.999` is not"),
            (b"1.0.0.0,1.0.0.9,a\n1.0.0.5,1.0.1.0,b", "Some(2): this range overlaps that of line 1"),
            (b"1.0.0.0/24,a\n1.0.0.0/24,b", "Some(2): line 1 gives this range other regions"),
            (b"1.0.0.9,1.0.0.0,a", "ends before it starts"),
            (b"1.0.0.0,1.0.0.999,a", "`1.0.0.999` is not"),
            (b"1.0.0.0,ffff::,a", "mixes IPv4 and IPv6"),
            (b"1.0.0.0/33,a", "is not"),
            (b"1.0.0.0/8\n", "names no region"),
            (b"1.0.0.0/8,\xb1\xb1\xbe\xa9", "save the file as UTF-8"),
            (b"1.0.0.0/8,\"a\n2.0.0.0/8,b\n", "a quote is left open"),
            (b"1.0.0.0/8,a\n# was,\"b\n2.0.0.0/8,b\n", "a quote is left open"),
            (b"16777472,1.68E+07,a", "`1.68E+07` is not"),
            (b"1.0.1.0,,a", "`` is not"),
            (b"1.0.1.0,1.0.1.255", "names no region"),
            (b"l.0.1.0/24,a\n2.0.0.0/8,b", "Some(1): `l.0.1.0/24` is not"),
            (b"10/8,a\n2.0.0.0/8,b", "Some(1): `10/8` is not"),
            (b"1.0.1.0,255.255.255.0,a", "is a netmask"),
            (b"0,16777472,16777727,a", "the row's number"),
            (b"0,1.0.1.0,1.0.1.255,a", "the row's number"),
            (b"1.0.1.0/2,a", "does not start where"),
            (b"beijing,1.0.0.0/8\n", "no row starts with an IP range"),
            (b"", "no row starts with an IP range"),
        ] {
            let message = load(text).unwrap_err();
            assert!(message.contains(fault), "{message}");
        }
    }
}
