use anyhow::{Result, anyhow, bail};

use super::tenant::Tenant;
use crate::{
    audience::{
        check_audience_name,
        index::{Change, Update},
    },
    cli::say,
    config::{self, Problems, Settings},
};

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    tenant: Tenant,
    /// The audience
    name: String,
}

pub fn run(settings: &Settings, Delete { tenant, name }: Delete) -> Result<()> {
    check_audience_name(&name).map_err(|reason| anyhow!(reason))?;
    let update = Update::begin(tenant.index_path(settings)?)?;
    check_unused(settings, &tenant, &name)?;
    let Change { name, before, .. } = update.delete(&name)?;
    say(format!("audience `{name}` of tenant `{}` is deleted; it had {before} ids", tenant.name));
    Ok(())
}

fn check_unused(settings: &Settings, tenant: &Tenant, name: &str) -> Result<()> {
    match config::mentions(&tenant.policy_path(settings), name) {
        Ok(mentions) if mentions.is_empty() => Ok(()),
        Ok(mentions) => {
            bail!("{}\naudience `{name}` is not deleted; first take it out of every strategy", Problems(mentions))
        }
        Err(problem) => bail!(
            "{problem}\naudience `{name}` is not deleted: until that file can be read, \
             there is no telling whether a strategy names it"
        ),
    }
}
