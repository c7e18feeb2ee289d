#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    V2024_10_07,
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    /// What a client that names no revision is taken for, so that nothing is translated away.
    #[default]
    V2025_11_25,
    V2026_07_28,
}

impl Revision {
    pub const LATEST_STATEFUL: Self = Self::V2025_11_25;
    pub const LATEST: Self = Self::V2026_07_28;
    const ALL: [(Self, &str); 6] = [
        (Self::V2024_10_07, "2024-10-07"),
        (Self::V2024_11_05, "2024-11-05"),
        (Self::V2025_03_26, "2025-03-26"),
        (Self::V2025_06_18, "2025-06-18"),
        (Self::V2025_11_25, "2025-11-25"),
        (Self::V2026_07_28, "2026-07-28"),
    ];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, known)| *known == name).map(|(revision, _)| *revision)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether it has no sessions, no `initialize` and no requests from the server.
    pub fn is_stateless(self) -> bool {
        self > Self::LATEST_STATEFUL
    }
}
