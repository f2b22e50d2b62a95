//! Recognises the lines that databases and their clients print around a table's data: horizontal rules, rows of data
//! types, and counts of rows.

use crate::device::shape;

/// True for `+-----+-----+`, `------+---`, `(2 rows)`, `2 rows selected (0.1 seconds)` and `Time taken: 1 seconds`.
pub fn is_rule_or_count(line: &str) -> bool {
    let line = line.trim();
    let is_rule =
        line.bytes().all(|byte| b"+-=|: \t".contains(&byte)) && (line.contains("---") || line.contains("==="));
    let counted = line.strip_prefix('(').unwrap_or(line).trim_start_matches(|c: char| c.is_ascii_digit());
    let is_count = shape::has_digit(&line[..line.len() - counted.len()])
        && [" row)", " rows)", " row selected", " rows selected", " row in set", " rows in set", " rows affected)"]
            .iter()
            .any(|words| counted.starts_with(words));
    is_rule || is_count || line.starts_with("Time taken: ")
}

/// True if each cell names a data type, such as `string`, `varchar(64)`, `UInt64` or `Nullable(String)`.
pub fn is_row_of_types(cells: &[String]) -> bool {
    const TYPES: &str = "string str text varchar nvarchar char character fixedstring uuid object category utf binary \
                         int uint integer tinyint smallint bigint long number numeric decimal float double real bool boolean \
                         date datetime time timestamp timestamptz array map struct tuple json jsonb enum ipv \
                         nullable lowcardinality";
    let is_type = |cell: &String| {
        let word = cell.split(['(', '<', '[', ' ']).next().unwrap_or_default();
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        TYPES.split_whitespace().any(|name| name.eq_ignore_ascii_case(word))
    };
    cells.iter().filter(|cell| !cell.is_empty()).all(is_type)
}
