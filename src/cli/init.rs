//! `rta-edge init`: writes a starter folder with a commented settings file and one tenant's policy.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::say;

const FILES: [(&str, &str); 2] = [
    ("rta-edge.toml", include_str!("templates/settings.toml")),
    ("tenants/shop.toml", include_str!("templates/tenant.toml")),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to write to. No file in it is overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments) -> Result<()> {
    let files = FILES.map(|(name, text)| (folder.join(name), text));
    for (path, _) in &files {
        ensure!(path.symlink_metadata().is_err(), "{} already exists; nothing was written", path.display());
    }
    fs::create_dir_all(folder.join("tenants")).with_context(|| folder.display().to_string())?;
    for (path, text) in &files {
        fs::write(path, text).with_context(|| path.display().to_string())?;
        say(format!("wrote {}", path.display()));
    }
    say("
Next, in that folder:
  rta-edge audience import --tenant shop lapsed ids.txt    # one MD5 a line; --id-type for raw ids
  $EDITOR tenants/shop.toml                                # your ids at the media, and `enabled = true`
  rta-edge check
  rta-edge serve");
    Ok(())
}
