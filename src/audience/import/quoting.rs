//! Rewrites escaped quotes to standard CSV. Spark and MySQL write a quote inside a quoted cell as `\"`, where
//! standard CSV has `""`.
//!
//! One parser setting cannot serve both, since a standard cell may end in a backslash, as `"C:\ids\"` does. So each
//! line that has `\"` is tried both ways, and is rewritten if it is better formed as Spark would mean it.

/// How well a line's quotes pair up. The variants are ordered from worst to best.
#[derive(PartialEq, PartialOrd)]
enum Quoting {
    Broken,
    /// The last cell goes on in the next line.
    Open,
    Closed,
}

/// Where a scan of a line is, relative to its cells and quotes.
#[derive(Clone, Copy, PartialEq)]
enum State {
    CellStart,
    Unquoted,
    Quoted,
    AfterQuote,
}

/// Returns the line in standard CSV, if it is not so already. `is_in_quotes` says that it continues a quoted cell.
pub fn standardised(line: &str, delimiter: char, is_in_quotes: bool) -> Option<String> {
    if !line.contains("\\\"") {
        return None;
    }
    let pieces = Vec::from_iter(line.split("\\\\").map(|piece| piece.replace("\\\"", "\"\"")));
    let rewritten = pieces.join("\\\\");
    (quoting(&rewritten, delimiter, is_in_quotes) > quoting(line, delimiter, is_in_quotes)).then_some(rewritten)
}

fn quoting(line: &str, delimiter: char, is_in_quotes: bool) -> Quoting {
    let mut state = if is_in_quotes { State::Quoted } else { State::CellStart };
    for c in line.chars() {
        state = match (state, c) {
            (State::Quoted, '"') => State::AfterQuote,
            (State::Quoted, _) | (State::CellStart | State::AfterQuote, '"') => State::Quoted,
            _ if c == delimiter => State::CellStart,
            (State::Unquoted, '"') | (State::AfterQuote, _) => return Quoting::Broken,
            (State::CellStart | State::Unquoted, _) => State::Unquoted,
        };
    }
    if state == State::Quoted { Quoting::Open } else { Quoting::Closed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_same_cells_however_its_quotes_are_escaped() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let note = String::from_iter((0..random.usize(..8)).map(|_| random.choice(['a', '"', ',', '\\']).unwrap()));
            let standard = format!("\"{}\",id", note.replace('"', "\"\""));
            assert_eq!(standardised(&standard, ',', false), None);

            let spark = format!("\"{}\",id", note.replace('\\', "\\\\").replace('"', "\\\""));
            let line = standardised(&spark, ',', false).unwrap_or(spark);
            let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(line.as_bytes());
            let cells = reader.records().next().unwrap().unwrap();
            // A line that is well formed both ways is read as standard CSV, and then has more cells than its header.
            assert_eq!(cells.iter().next_back(), Some("id"), "{line}");
            assert!(cells.len() > 2 || cells[0].replace("\\\\", "\\") == note, "{line}");
        }
    }
}
