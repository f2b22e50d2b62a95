//! `rta-edge audience import`: reads id files into one or many of a tenant's audiences.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    remote::{self, RemoteImport},
    removal,
    tenant::{begin_update, erased_ids, finish_erasure, size_check, when_in_force},
};
use crate::{
    audience::{
        NamePattern, check_audience_name,
        erased::Erased,
        import::{self, Column, Environment, IdQuota, Mapping, Options, Report, progress},
        index::{self, Change, Incoming, Index, Mode},
    },
    cli::{note, say},
    clock::unix_now,
    config::{self, Settings},
    device::IdType,
    text,
};

/// The most audiences that the command's output lists by name.
const LISTED_AUDIENCES: usize = 100;

#[derive(clap::Args, Default)]
#[command(override_usage = "rta-edge audience import --tenant <TENANT> [OPTIONS] <NAME> <FILE>...
       rta-edge audience import --tenant <TENANT> [OPTIONS] --tags <COLUMN> <FILE>...
       rta-edge audience import --tenant <TENANT> [OPTIONS] --manifest <FILE> [ARCHIVE]")]
pub struct Import {
    /// The tenant that owns the audience
    #[arg(long)]
    pub tenant: String,
    /// For raw ids that no header names: oaid, idfa, imei, android_id, caid, openid or uid. MD5s need none
    #[arg(long, value_name = "TYPE")]
    pub id_type: Option<IdType>,
    /// What a column holds: an id type, or `ignore`. Numbers start at 1. May be repeated
    #[arg(long = "column", value_name = "NAME_OR_NUMBER=TYPE")]
    pub columns: Vec<Mapping>,
    /// Import many audiences: this column lists the ones that each row's ids belong to
    #[arg(long, value_name = "COLUMN")]
    pub tags: Option<Column>,
    /// Import many audiences: each line of this file is AUDIENCE,FILE or AUDIENCE,FILE,ID_TYPE. With an ARCHIVE, it and its files are in that
    #[arg(long, value_name = "FILE", conflicts_with = "tags")]
    pub manifest: Option<PathBuf>,
    /// What the ids do to the audience
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// Replace audiences even if they shrink by more than 30%: all of them, or those named, as in --force=vip,promo_*
    #[arg(long, value_name = "AUDIENCES", num_args = 0..=1, require_equals = true, value_delimiter = ',', default_missing_value = "*")]
    pub force: Vec<NamePattern>,
    /// With --tags or --manifest: it is the whole truth, so empty the audiences that it lacks: all of the tenant's imported ones, or those named, as in --complete=tag_*
    #[arg(long, value_name = "AUDIENCES", num_args = 0..=1, require_equals = true, value_delimiter = ',', default_missing_value = "*")]
    pub complete: Vec<NamePattern>,
    /// Load it into Redis and not into each node's memory, for an audience larger than that
    #[arg(long, conflicts_with_all = ["tags", "manifest"])]
    pub remote: bool,
    /// With --remote: the most ids a second to write [default: 100000]
    #[arg(long, value_name = "IDS", requires = "remote", value_parser = clap::value_parser!(u32).range(100..))]
    pub rate: Option<u32>,
    /// Refuse the import if more of its lines than this are bad
    #[arg(long, value_name = "PERCENT", default_value_t = 5, value_parser = clap::value_parser!(u8).range(..=100))]
    pub max_bad_percent: u8,
    /// The audience's name (not with --tags), then files, folders, archives, s3://BUCKET/PATH, or `-` for standard input
    #[arg(required_unless_present = "manifest", value_name = "NAME FILE")]
    pub name_and_files: Vec<PathBuf>,
}

impl Import {
    fn options(&self, common: Options) -> Options {
        let Self { id_type, max_bad_percent, .. } = *self;
        Options { id_type, columns: self.columns.clone(), tags: self.tags.clone(), max_bad_percent, ..common }
    }

    /// Returns true if `--force` covers the audience.
    fn is_forced(&self, audience: &str) -> bool {
        self.force.iter().any(|pattern| pattern.matches(audience))
    }

    /// Returns the audiences that `--complete` covers, that have members, and that the import lacks.
    fn missing_audiences(&self, index: &Index, incoming: &Incoming) -> Vec<String> {
        let is_covered = |name: &str| self.complete.iter().any(|pattern| pattern.matches(name));
        let filled = index.audiences().iter().filter(|(_, audience)| audience.current.ids > 0).map(|(name, _)| name);
        filled.filter(|name| is_covered(name) && !incoming.audiences.contains_key(*name)).cloned().collect()
    }

    /// Splits the positional arguments of a single-audience import into the audience's name and its files.
    fn name_and_files(&self) -> Result<(&str, &[PathBuf])> {
        ensure!(self.name_and_files.len() > 1, "give the audience's name, then its files, or `-` for standard input");
        let name = self.name_and_files[0].to_str().ok_or_else(|| anyhow!("the audience's name is not UTF-8"))?;
        check_audience_name(name)?;
        Ok((name, &self.name_and_files[1..]))
    }

    /// Reads the input files. A single-audience import checks the tenant's limit on ids as it reads.
    fn read(&self, settings: &Settings, options: &Options, report: &mut Report) -> Result<Incoming> {
        match (&self.manifest, &self.tags) {
            (Some(manifest), _) => match &self.name_and_files[..] {
                [] => import::from_manifest(manifest, options, report),
                [archive] => import::from_archived_manifest(
                    [manifest, archive],
                    &format!(".{}.unpacked", self.tenant),
                    options,
                    report,
                ),
                _ => bail!(
                    "--manifest takes no name and no files, or else one archive that has the manifest and its files"
                ),
            },
            (None, Some(_)) => import::from_tags(&self.name_and_files, options, report),
            (None, None) => {
                let (name, files) = self.name_and_files()?;
                import::from_files(
                    name,
                    files,
                    IdQuota::new(settings.access.quotas(&self.tenant).max_ids),
                    options,
                    report,
                )
            }
        }
    }
}

/// Returns where an import finds its files, and room for temporary ones.
pub fn environment(settings: &Settings) -> Result<Environment> {
    let scratch = index::folder(&settings.data_dir);
    fs::create_dir_all(&scratch).with_context(|| scratch.display().to_string())?;
    let storage = settings.audiences.clone();
    Ok(Environment::new(scratch, move || storage.s3_access()))
}

/// Returns the options that every import of the tenant has.
pub fn import_options(settings: &Settings, tenant: &str) -> Result<Options> {
    Ok(Options {
        environment: environment(settings)?,
        erased: erased_ids(settings, tenant)?.into(),
        ..Options::default()
    })
}

pub fn run(settings: &Settings, arguments: Import) -> Result<()> {
    let mut report = Report::default();
    let imported = import(settings, &arguments, &mut report);
    report.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    if imported.is_err() && report.has_rows() {
        note(&report);
    }
    let changes = imported?;
    let tenant = &arguments.tenant;
    for Change { name, before, after } in changes.iter().take(LISTED_AUDIENCES) {
        let earlier = if *before > 0 { format!(" (it had {before})") } else { String::new() };
        say(format!("audience `{name}` of tenant `{tenant}` now has {after} ids{earlier}"));
    }
    if changes.len() > LISTED_AUDIENCES {
        say(format!("and {} more audiences; `rta-edge audience list` shows all", changes.len() - LISTED_AUDIENCES));
    }
    say(report);
    let policy = settings.policy_path(tenant);
    match policy.exists() {
        true if arguments.remote => note("Servers whose policies use it have switched to it."),
        true => note(when_in_force(settings)),
        false => note(format!("Nothing uses it yet: there is no {}.", policy.display())),
    }
    Ok(())
}

/// Performs the import, and returns each audience's size before and after it. Line counts and warnings go to `report`.
pub fn import(settings: &Settings, arguments: &Import, report: &mut Report) -> Result<Vec<Change>> {
    text::check_name("a tenant", &arguments.tenant)?;
    if !arguments.complete.is_empty() {
        let imports_many = arguments.tags.is_some() || arguments.manifest.is_some();
        ensure!(
            imports_many && arguments.mode == Mode::Replace,
            "--complete needs --tags or --manifest, and --mode replace"
        );
    }
    let live = config::live_names(&settings.policy_path(&arguments.tenant));
    let check_not_live = |name: &str| {
        ensure!(!live.iter().any(|live| live == name), "`{name}` is a live audience, written through the admin API");
        Ok(())
    };
    if arguments.remote {
        let (name, files) = arguments.name_and_files()?;
        check_not_live(name)?;
        // This import needs no source, so while that is down it goes by this machine's copy of the erased ids.
        let erased =
            erased_ids(settings, &arguments.tenant).or_else(|_| Erased::read(&settings.data_dir, &arguments.tenant))?;
        let common = Options { environment: environment(settings)?, erased: erased.into(), ..Options::default() };
        let request = RemoteImport {
            tenant: &arguments.tenant,
            name,
            files,
            options: arguments.options(common),
            mode: arguments.mode,
            rate: arguments.rate,
            is_forced: arguments.is_forced(name),
        };
        return Ok(vec![remote::import(settings, request, report)?]);
    }
    // Take the lock before reading the files, so that a concurrent import is refused at once and not after minutes.
    let update = begin_update(settings, &arguments.tenant)?;
    let update = update.with_size_check(size_check(settings, &arguments.tenant, 0, ""));
    let refused = |error| anyhow!("{error:#}\nnothing was imported, and every audience is as it was");
    let options = arguments.options(import_options(settings, &arguments.tenant)?);
    let mut incoming = arguments.read(settings, &options, report).map_err(refused)?;
    incoming.audiences.keys().try_for_each(|name| check_not_live(name))?;
    if arguments.mode == Mode::Remove && arguments.id_type.is_none() && arguments.columns.is_empty() {
        removal::check_id_type_matches_import(&incoming, update.index()).map_err(refused)?;
    }
    for pattern in &arguments.complete {
        if !incoming.audiences.keys().chain(update.index().audiences().keys()).any(|name| pattern.matches(name)) {
            report.warn(format!("--complete={pattern} matches no audience"));
        }
    }
    let missing_audiences = arguments.missing_audiences(update.index(), &incoming);
    let unforced = Vec::from_iter(missing_audiences.iter().filter(|name| !arguments.is_forced(name)));
    if let Some(first) = unforced.first() {
        return Err(refused(anyhow!(
            "--complete would empty {}, which the files lack. If that is right, confirm it, as in --force={first}; \
             if the files do not cover an audience, name those that they do, as in --complete='tag_*'",
            text::list(unforced.iter().map(|name| text::quoted(name)))
        )));
    }
    incoming.audiences.extend(missing_audiences.into_iter().map(|name| (name, 0)));

    let _writing = progress::working("writing the index");
    let changes = update.import(&incoming, arguments.mode, |name| arguments.is_forced(name), unix_now())?;
    if arguments.mode == Mode::Remove {
        for change in &changes {
            removal::note_not_found(change, incoming.audiences[&change.name], report);
        }
    }
    finish_erasure(settings, &arguments.tenant, &options.erased, report);
    Ok(changes)
}
