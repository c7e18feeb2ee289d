//! The models that `sb model install` knows, each pinned to a commit and to its files' digests.

use switchboard_process::embedding::{CONFIG, TOKENIZER, WEIGHTS};

pub struct Pinned {
    pub name: &'static str,
    pub repository: &'static str,
    pub commit: &'static str,
    pub files: [File; 3],
}

pub struct File {
    pub name: &'static str,
    pub bytes: u64,
    pub sha256: &'static str,
}

/// The first is the default.
pub const MODELS: [Pinned; 2] = [
    Pinned {
        name: "english",
        repository: "sentence-transformers/all-MiniLM-L6-v2",
        commit: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        files: [
            File {
                name: CONFIG,
                bytes: 612,
                sha256: "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
            },
            File {
                name: TOKENIZER,
                bytes: 466_247,
                sha256: "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
            },
            File {
                name: WEIGHTS,
                bytes: 90_868_376,
                sha256: "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
            },
        ],
    },
    Pinned {
        name: "multilingual",
        repository: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        commit: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        files: [
            File {
                name: CONFIG,
                bytes: 645,
                sha256: "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e",
            },
            File {
                name: TOKENIZER,
                bytes: 9_081_518,
                sha256: "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
            },
            File {
                name: WEIGHTS,
                bytes: 470_641_600,
                sha256: "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
            },
        ],
    },
];

impl Pinned {
    /// By our name for it, or by Hugging Face's, with or without its owner.
    pub fn named(name: &str) -> Option<&'static Self> {
        MODELS.iter().find(|model| {
            [model.name, model.repository, model.short_name()]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name))
        })
    }

    pub fn short_name(&self) -> &'static str {
        self.repository.rsplit('/').next().unwrap_or_default()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}
