//! What the daemon gives every connector.

use std::path::PathBuf;

use switchboard_audit::notices::Notices;
use switchboard_config::env::Env;
use switchboard_model::Services;

use crate::oauth::Logins;

#[derive(Clone)]
pub struct Context {
    pub services: Services,
    pub notices: Notices,
    pub logins: Logins,
    /// Where `<connector>.stderr.log` goes.
    pub log_dir: PathBuf,
    /// Where each running process has a lock file.
    pub lock_dir: PathBuf,
    /// The variables that a child inherits.
    pub inherited: Env,
    /// False in a short-lived core, which starts nothing and lists what is stored.
    pub starts: bool,
    /// False for a trial whose tools are neither stored nor reported as changes.
    pub keeps_catalogs: bool,
}
