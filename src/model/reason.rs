//! Why a volume does not grow. The names are a public interface; docs/reasons.md explains each.

use std::fmt;

use super::text::printable;

macro_rules! reasons {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason { $($name,)* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }
        }
    };
}

reasons! {
    AwaitingApproval,
    CoolingDown,
    DeviceBusy,
    DeviceShrank,
    DeviceSuspended,
    Disabled,
    DriverExpanding,
    ExpansionNotAllowed,
    FilesystemErrors,
    FilesystemFull,
    FormatLimitReached,
    InvalidPolicy,
    KeyRequired,
    ManyAllocationGroups,
    MeasureFailed,
    MisalignedDevice,
    MissingCapability,
    MissingTool,
    NoFreeExtents,
    NodeFilesystem,
    NotBlockBacked,
    NotMounted,
    Overstated,
    PartitionBlocked,
    PartitionTableDamaged,
    PathsDisagree,
    PolicyLimitReached,
    ReadOnly,
    SharedDevice,
    SharedFilesystem,
    StepFailed,
    ThinPoolUnhealthy,
    Unknown,
    UnsafePath,
    UnsupportedFilesystem,
    UnsupportedLayer,
    VolumeChanged,
    VolumeGroupRestricted,
    WaitingForDisk,
}

impl Reason {
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.as_str() == name)
    }

    /// Worth knowing, but it holds nothing back and nobody needs to act.
    pub const fn is_advisory(self) -> bool {
        matches!(self, Self::ManyAllocationGroups)
    }

    /// Something was tried and went wrong, as opposed to a refusal to try.
    pub const fn is_failure(self) -> bool {
        matches!(self, Self::StepFailed | Self::MeasureFailed | Self::FilesystemFull)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A reason, with a sentence that names the cause and says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub reason: Reason,
    pub message: String,
}

impl Finding {
    /// Leaves room in a Kubernetes event, which holds 1 KiB.
    const LONGEST_MESSAGE: usize = 700;

    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref(), Self::LONGEST_MESSAGE) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_reasons() {
        let page = include_str!("../../docs/reasons.md");
        let mut listed: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
        listed.sort_unstable();
        assert_eq!(listed, Reason::ALL.iter().map(|reason| reason.as_str()).collect::<Vec<_>>());
    }
}
