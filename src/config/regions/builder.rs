//! Builds the lookup table from ranges and their names, whichever format they were read from.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use super::{
    Regions, UNKNOWN,
    china::{self, CHINA, Division},
    error::{Error, LocatedError},
    range::Range,
    stored_name,
};
use crate::{limits, text};

/// One range of the table, with the index of its region set and the line that it came from.
struct Row {
    range: Range,
    set_index: u32,
    line: u32,
}

/// Collects a table's rows and numbers their regions, until `finish` turns them into `Regions`.
pub struct Builder {
    regions: Regions,
    rows: Vec<Row>,
    region_count: u32,
    set_by_numbers: HashMap<Vec<u32>, u32>,
    /// The provinces that some row names in a way that cannot mean a city.
    certain_provinces: HashSet<Division>,
}

impl Builder {
    pub fn new() -> Self {
        Self {
            regions: Regions { has_file: true, ..Regions::default() },
            rows: Vec::new(),
            region_count: 1,
            set_by_numbers: [(vec![0], 0)].into(),
            certain_provinces: HashSet::new(),
        }
    }

    pub fn add(&mut self, range: Range, set_index: u32, line: u32) -> Result<(), Error> {
        if self.rows.len() == limits::REGION_ROWS {
            return Err(Error::TooManyRows);
        }
        self.rows.push(Row { range, set_index, line });
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn has_names(&self) -> bool {
        self.region_count > 1
    }

    /// Gives every range added so far the same region set.
    pub fn move_all_to(&mut self, set_index: u32) {
        self.rows.iter_mut().for_each(|row| row.set_index = set_index);
    }

    /// Returns the index of the set of regions that a row's cells name.
    pub fn intern_set(&mut self, cells: &[&str]) -> Result<u32, Error> {
        let visible = Vec::from_iter(cells.iter().map(|cell| without_invisible(cell)));
        let names = Vec::from_iter(visible.iter().map(|name| name.trim()).filter(|name| is_name(name)));
        if names.len() > limits::REGIONS_PER_ROW && HashSet::<&&str>::from_iter(&names).len() > limits::REGIONS_PER_ROW
        {
            return Err(Error::TooManyNames);
        }
        let mut reading = china::read(&names);
        let is_abroad = china::is_in_neighbour(&names);
        if is_abroad {
            reading.divisions.clear();
            reading.parts = names.iter().filter(|name| name.contains('–')).flat_map(|it| it.split('–')).collect();
        }

        let mut numbers = Vec::new();
        for &division in &reading.divisions {
            numbers
                .push(*self.regions.divisions.entry(division).or_insert_with(|| next_number(&mut self.region_count)));
            let is_certain = reading.divisions.len() > 1 || !names.iter().any(|name| china::is_ambiguous(name));
            if division.is_province() && is_certain {
                self.certain_provinces.insert(division);
            }
        }
        let is_division = |name: &str| china::division(name).is_some_and(|it| reading.divisions.contains(&it));
        let parts = reading.parts.iter().take(limits::REGIONS_PER_ROW).filter(|part| is_name(part));
        for &name in names.iter().chain(parts).filter(|name| name.len() <= limits::LABEL_BYTES && !is_division(name)) {
            let name = if is_abroad { name } else { stored_name(name) };
            let number = self.number_of_name(name);
            if !numbers.contains(&number) {
                numbers.push(number);
            }
        }
        // `ZZ` is the country code of an address whose country is not known.
        if numbers.is_empty() || names.iter().all(|&name| name == "ZZ") {
            numbers.push(self.number_of_name(UNKNOWN));
        }
        Ok(*self.set_by_numbers.entry(numbers).or_insert_with_key(|numbers| {
            self.regions.region_sets.push(numbers[..].into());
            self.regions.region_sets.len() as u32 - 1
        }))
    }

    fn number_of_name(&mut self, name: &str) -> u32 {
        let known = self.regions.numbers.get(name).copied();
        known.unwrap_or_else(|| *self.regions.numbers.entry(name.into()).or_insert(next_number(&mut self.region_count)))
    }

    pub fn finish(mut self) -> Result<Regions, LocatedError> {
        self.add_implied_regions();
        self.lay_out()?;
        Ok(self.regions)
    }

    /// Puts each Chinese city in its province, and each mainland province in `中国`, if the table names those.
    ///
    /// It also settles the names that a row used for something other than the division that they usually mean. The
    /// short name of a city, such as `朝阳`, means both. Any other, such as `海南`, means the division alone.
    fn add_implied_regions(&mut self) {
        let Regions { numbers, divisions, region_sets, .. } = &mut self.regions;
        let mut implied = HashMap::<u32, Vec<u32>>::new();
        for (&division, &number) in divisions.iter() {
            let province = Some(division.province()).filter(|it| self.certain_provinces.contains(it));
            let wider = implied.entry(number).or_default();
            wider.extend(province.and_then(|province| divisions.get(&province)));
            wider.extend(numbers.get(CHINA).filter(|_| division.is_mainland()));
        }
        numbers.retain(|name, number| {
            let Some((division, meant)) = china::division(name).and_then(|it| divisions.get_key_value(&it)) else {
                return true;
            };
            let means_both = !division.is_province() && name == division.short_name();
            implied.entry(*meant).or_default().extend(means_both.then_some(*number));
            means_both
        });
        for set in region_sets.iter_mut().filter(|set| implied.contains_key(&set[0])) {
            let mut all = set.to_vec();
            for number in set.iter().filter_map(|number| implied.get(number)).flatten() {
                if !all.contains(number) {
                    all.push(*number);
                }
            }
            *set = all.into();
        }
    }

    /// Flattens the rows into sorted boundaries. A range within another overrides it there, and any other overlap is an
    /// error.
    fn lay_out(&mut self) -> Result<(), LocatedError> {
        self.rows.sort_unstable_by_key(|row| (row.range.first, Reverse(row.range.last), row.line));
        let mut open: Vec<&Row> = Vec::new();
        for row in self.rows.iter().map(Some).chain([None]) {
            while let Some(ended) = open.pop_if(|outer| row.is_none_or(|row| outer.range.last < row.range.first)) {
                if let Some(after) = ended.range.last.checked_add(1) {
                    add_boundary(&mut self.regions, after, open.last().map_or(0, |outer| outer.set_index));
                }
            }
            let Some(row) = row else { break };
            match open.last() {
                Some(outer) if outer.range.last < row.range.last => return Err(Error::Overlap(outer.line).at(row.line)),
                Some(duplicate) if duplicate.range == row.range && duplicate.set_index != row.set_index => {
                    return Err(Error::Conflict(duplicate.line).at(row.line));
                }
                _ => add_boundary(&mut self.regions, row.range.first, row.set_index),
            }
            open.push(row);
        }
        Ok(())
    }
}

/// Records that the addresses from `start` on have this region set.
fn add_boundary(regions: &mut Regions, start: u128, set_index: u32) {
    if regions.starts.pop_if(|last| *last == start).is_some() {
        regions.set_indexes.pop();
    }
    if regions.set_indexes.last() != Some(&set_index) {
        regions.starts.push(start);
        regions.set_indexes.push(set_index);
    }
}

/// Returns the next unused number, and advances the count.
fn next_number(count: &mut u32) -> u32 {
    *count += 1;
    *count - 1
}

/// Returns false for what tables write in a cell that has no value. `NA` is Namibia.
fn is_name(cell: &str) -> bool {
    cell == "NA" || !(text::is_missing(cell) || cell == "0" || cell.eq_ignore_ascii_case("CZ88.NET"))
}

fn without_invisible(cell: &str) -> Cow<'_, str> {
    let is_invisible = |c: char| c.is_control() || matches!(c, '\u{200b}' | '\u{feff}');
    if cell.contains(is_invisible) { cell.replace('\t', " ").replace(is_invisible, "").into() } else { cell.into() }
}
