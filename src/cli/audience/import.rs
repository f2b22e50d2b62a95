use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::{
    audience::{
        check_audience_name,
        import::{self, Report},
        index::{self, Update},
    },
    cli::{note, say},
    config::Settings,
    device::IdType,
    store::unix_now,
    text,
};

#[derive(clap::Args)]
pub struct Import {
    /// The tenant that owns the audience
    #[arg(long)]
    pub tenant: String,
    /// Needed for raw ids: oaid, idfa, imei, android_id, caid, openid or uid. MD5s need none
    #[arg(long, value_name = "TYPE")]
    pub id_type: Option<IdType>,
    /// Refuse the import if more of its lines than this are bad
    #[arg(long, value_name = "PERCENT", default_value_t = 5, value_parser = clap::value_parser!(u8).range(..=100))]
    pub max_bad_percent: u8,
    /// The audience's name, as strategies write it
    pub name: String,
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub fn run(settings: &Settings, arguments: Import) -> Result<()> {
    let report = import(settings, &arguments)?;
    let Import { tenant, name, .. } = arguments;
    say(format!("audience `{name}` of tenant `{tenant}` now has {} ids: {report}", report.distinct));
    let policy = settings.tenants_dir.join(format!("{tenant}.toml"));
    match policy.exists() {
        true => note("A running server takes it up at the next `rta-edge reload`."),
        false => note(format!("Nothing uses it yet: there is no {}.", policy.display())),
    }
    Ok(())
}

pub fn import(settings: &Settings, arguments: &Import) -> Result<Report> {
    let Import { tenant, name, .. } = arguments;
    text::check_name("a tenant", tenant).and(check_audience_name(name)).map_err(|reason| anyhow!(reason))?;
    let update = Update::begin(index::path(&settings.data_dir, tenant))?;
    let mut report = Report::default();
    let keys = import::read(&arguments.files, arguments.id_type, &mut report)?;
    let checked = report.check(arguments.max_bad_percent.into());
    checked.map_err(|reason| anyhow!("{reason}\nnothing was imported, and audience `{name}` is as it was"))?;
    update.import(&index::Incoming::single(name, keys), index::Mode::Replace, true, unix_now())?;
    Ok(report)
}
