//! Finds the names in a table that a policy's author may have meant as well, so that the policy can draw a warning.

use std::collections::HashMap;

use super::{Regions, china};

/// Endings that some tables give to the name of a place and others leave out.
const SUFFIXES: [&str; 8] = ["新区", "区", "县", "省", "州", " province", " sheng", " shi"];
const LONGEST_PREFIX_CHARS: usize = 7;

/// An index of a table's names that are easily mistaken for one another.
#[derive(Debug)]
pub struct LookAlikes {
    /// The names that differ only in case, width, punctuation or ending.
    by_normalized_name: HashMap<String, Vec<String>>,
    /// For a region, the location of a row that starts with its name and is not in it, as `美国加州` is not in `美国`.
    by_prefix: HashMap<u32, String>,
}

impl LookAlikes {
    pub fn of(regions: &Regions) -> Self {
        let mut by_normalized_name = HashMap::<_, Vec<_>>::new();
        for name in regions.numbers.keys() {
            by_normalized_name.entry(normalize(name)).or_default().push(name.clone());
        }
        by_normalized_name.retain(|normalized, names| names.len() > 1 || china::division(normalized).is_some());

        let chinese = regions.numbers.iter().filter(|(name, _)| name.starts_with(china::is_han));
        let mut unseen = HashMap::<_, _>::from_iter(chinese.map(|(name, &number)| (number, name)));
        let mut by_prefix = HashMap::new();
        for set in &regions.region_sets {
            let Some(location) = unseen.remove(&set[0]) else { continue };
            for (end, _) in location.char_indices().take(LONGEST_PREFIX_CHARS + 1).skip(2) {
                if let Some(number) = regions.number(&location[..end]).filter(|number| !set.contains(number)) {
                    by_prefix.entry(number).or_insert_with(|| location.clone());
                }
            }
        }
        Self { by_normalized_name, by_prefix }
    }

    /// Returns the name of another region that resembles `name`. `number` is that of the region that `name` means.
    pub fn find(&self, regions: &Regions, name: &str, number: u32) -> Option<&String> {
        let alike = self.by_normalized_name.get(&normalize(name)).into_iter().flatten();
        alike.filter(|other| regions.number(other) != Some(number)).min().or_else(|| self.by_prefix.get(&number))
    }
}

/// Returns a name's letters and digits, in one case and width, up to anything that may have been meant to end the cell.
fn normalize(name: &str) -> String {
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xfee0) as u8) } else { c };
    let cell: String = name.chars().map(narrow).take_while(|c| !",;|#".contains(*c)).collect();
    let cell = cell.to_lowercase();
    let is_stem = |stem: &&str| stem.chars().count() > 1 && china::division(stem).is_none();
    let stem = SUFFIXES.iter().find_map(|suffix| cell.strip_suffix(suffix).filter(is_stem));
    let letters: String = stem.unwrap_or(&cell).chars().filter(|c| c.is_alphanumeric()).collect();
    china::division(&letters).map_or(letters, |division| division.long_name().clone())
}
