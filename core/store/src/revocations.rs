//! What has been revoked, kept beside the database so that an older copy of it brings nothing back.
//! Each is an empty file in `revoked/`, which even a full disk has room for.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Copy)]
pub enum Revoked<'a> {
    /// An agent whose revocation could not be written to `agents.yaml`.
    Agent(&'a str),
    /// The digest of a key that was revoked, rotated or removed. An older `agents.yaml` still has it.
    Key([u8; 32]),
    /// After a restore an id is used again, so the time tells two apart.
    SignIn {
        id: i64,
        created_at: i64,
    },
    DelegatedGrant(&'a str),
    StandingApproval(&'a str),
}

impl Revoked<'_> {
    fn file_name(self) -> String {
        match self {
            Self::Agent(name) => format!("agent-{}", utf8_percent_encode(name, ESCAPED)),
            Self::Key(digest) => format!("key-{}", hex::encode(digest)),
            Self::SignIn { id, created_at } => format!("sign-in-{id}-{created_at}"),
            Self::DelegatedGrant(id) => format!("loan-{}", utf8_percent_encode(id, ESCAPED)),
            Self::StandingApproval(id) => format!("approval-{}", utf8_percent_encode(id, ESCAPED)),
        }
    }
}

pub struct Revocations {
    dir: PathBuf,
    names: Mutex<HashSet<String>>,
}

impl Revocations {
    pub(crate) fn open(dir: PathBuf) -> io::Result<Self> {
        let _ = DirBuilder::new().mode(0o700).create(&dir);
        let names = match fs::read_dir(&dir) {
            Ok(files) => {
                files.map(|file| Ok(file?.file_name().to_string_lossy().into())).collect::<io::Result<_>>()?
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => HashSet::new(),
            Err(error) => return Err(error),
        };
        Ok(Self { dir, names: Mutex::new(names) })
    }

    pub fn contains(&self, revoked: Revoked) -> bool {
        self.names.lock().contains(&revoked.file_name())
    }

    /// If the write fails, the revocation still applies until the core stops. Blocks.
    pub fn record(&self, revoked: Revoked) -> io::Result<()> {
        self.names.lock().insert(revoked.file_name());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        File::create(self.dir.join(revoked.file_name()))?;
        File::open(&self.dir)?.sync_all()
    }

    /// Blocks.
    pub fn forget(&self, revoked: Revoked) {
        if self.names.lock().remove(&revoked.file_name()) {
            let _ = fs::remove_file(self.dir.join(revoked.file_name()));
        }
    }
}
