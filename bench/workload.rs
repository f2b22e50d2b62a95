//! The audiences and policies that the server is measured with.
//!
//! Every id is in one of 16 segments and one of 16 regions; some are also `blocked`, or `high_value`. A policy gives
//! each segment one strategy for each group of regions, so exactly one bids on an id that is not blocked, however
//! many strategies there are.
//!
//! A person has one id from each half of all ids. Both are in the same audiences, and every comparison holds for
//! everyone, so a policy makes the same bids with people as without.

use std::io::{self, Write};

use crate::ids;

const SEGMENTS: u32 = 16;
const REGIONS: u32 = 16;
/// The `--column` flags for the table of people.
pub const PEOPLE_COLUMNS: &str =
    "ltv=number score=number orders=number age=number level=text city=text last_order=date likes=list";
/// The strategies take turns at these, so that the server has to hold all eight attributes.
const COMPARISONS: [&str; 4] = [
    "score >= 0 and level in ('gold', 'silver', 'bronze', 'new')",
    "orders < 100 and days_since(last_order) > 30",
    "age >= 18 and city != 'nowhere'",
    "ltv > 0 and not ('nothing' in likes)",
];

#[derive(Clone, Copy, Default, clap::Args)]
pub struct PolicyOptions {
    /// Give every strategy a cap, and add one that bids on all devices, so that every request needs the store
    #[arg(long)]
    pub capped: bool,
    /// Give every strategy two comparisons of attributes, and a formula for each price
    #[arg(long)]
    pub people: bool,
}

/// Writes a table for `audience import --tags` that puts the first `ids` ids into their audiences.
pub fn write_tags(out: &mut impl Write, ids: u64) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut tags = Vec::new();
    writeln!(out, "md5\ttags")?;
    (0..ids).try_for_each(|id| {
        if id == ids / 2 {
            random.seed(1);
        }
        tags.clear();
        write!(tags, "\tsegment{},region{}", random.u32(..SEGMENTS), random.u32(..REGIONS))?;
        for (tag, percent) in [(",blocked", 5), (",high_value", 20)] {
            if random.u8(..100) < percent {
                tags.extend_from_slice(tag.as_bytes());
            }
        }
        ids::write_line(out, id, &tags)
    })
}

/// Writes a table for `people import` that has the first `ids` ids.
pub fn write_people(out: &mut impl Write, ids: u64) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(2);
    let names = PEOPLE_COLUMNS.split(' ').filter_map(|flag| flag.split('=').next());
    writeln!(out, "oaid_md5\tandroid_id_md5\t{}", Vec::from_iter(names).join("\t"))?;
    for person in 0..ids / 2 {
        out.write_all(&[ids::md5(person), ids::md5(ids / 2 + person)].join(&b'\t'))?;
        let ltv_fen = 100 + random.u32(..500_000).min(random.u32(..500_000));
        write!(out, "\t{}.{:02}\t0.{:04}", ltv_fen / 100, ltv_fen % 100, random.u32(..10_000))?;
        write!(out, "\t{}\t{}", random.u8(..40), random.u8(18..70))?;
        write!(out, "\t{}\tcity{}", ["gold", "silver", "bronze", "new"][random.usize(..4)], random.u32(..300))?;
        write!(out, "\t{}-{:02}-{:02}", random.u32(2023..2026), random.u8(1..=12), random.u8(1..=28))?;
        writeln!(out, "\tgoods{},goods{}", random.u8(..20), random.u8(20..40))?;
    }
    Ok(())
}

pub fn write_policy(out: &mut impl Write, strategies: u32, options: PolicyOptions) -> io::Result<()> {
    let PolicyOptions { capped: is_capped, people: has_people } = options;
    let price = |fen: u32| if has_people { format!("'clamp(ltv * 30, 2000, {fen})'") } else { fen.to_string() };
    let caps = if is_capped { r#"["daily"]"# } else { "[]" };
    if is_capped {
        // No device reaches this limit, so the hot cache never spares Redis a request.
        writeln!(out, "[caps.daily]\ncount = \"bid\"\nlimit = 200\nper = \"day\"")?;
        writeln!(out, "[strategies.broad]\nids = {{ tencent = \"broad\" }}\ncaps = {caps}\nbid = {{ weight = 0.5 }}")?;
    }
    let regions_each = REGIONS * SEGMENTS / strategies;
    for number in 0..strategies {
        let segment = number % SEGMENTS;
        let first = number / SEGMENTS * regions_each;
        let regions = Vec::from_iter((first..first + regions_each).map(|region| format!("region{region}")));
        writeln!(out, "[strategies.s{number}]\nids = {{ tencent = \"strategy{number:03}\" }}\ncaps = {caps}")?;
        let lists = format!("segment{segment} and ({}) and not blocked", regions.join(" or "));
        let comparisons = COMPARISONS[number as usize % COMPARISONS.len()];
        writeln!(out, "audience = \"{}\"", if has_people { format!("{lists} and {comparisons}") } else { lists })?;
        writeln!(out, "bid = {{ weight = 1.2, cpa_fen = {} }}", price(3000 + number))?;
        writeln!(out, "[[strategies.s{number}.tiers]]\naudience = \"high_value\"")?;
        writeln!(out, "bid = {{ weight = 2.0, cpa_fen = {} }}", price(9000 + number))?;
    }
    Ok(())
}
