//! Why a kept volume is not reserved for the next claim of its name.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Cause {
    NoMember,
    ScaledDown,
    PassedOver,
    Outlived,
    WentUnseen,
    InstalledUnseen,
    NamespaceDeleted,
    Replaced,
    PinnedElsewhere,
}

impl Cause {
    /// Whether the next set of that name may have been meant to get the data.
    ///
    /// A set seems to have outlived its claims when word of its going is merely late, so that counts too.
    pub fn leaves_data_wanted(self) -> bool {
        matches!(
            self,
            Self::Outlived | Self::WentUnseen | Self::InstalledUnseen | Self::Replaced
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoMember => "it was not known as a member of a StatefulSet",
            Self::ScaledDown => "its StatefulSet was scaled down, so that data is stale",
            Self::PassedOver => {
                "its StatefulSet came back with fewer replicas, so that data is now stale"
            }
            Self::Outlived => {
                "its claim was deleted while its StatefulSet lived on, so that data is stale"
            }
            Self::WentUnseen => "the controller did not see it go with its StatefulSet",
            Self::InstalledUnseen => {
                "its StatefulSet was installed again while the controller was away"
            }
            Self::NamespaceDeleted => "its namespace was deleted",
            Self::Replaced => "its claim's name has another volume now",
            Self::PinnedElsewhere => "another volume is reserved for its claim's name",
        })
    }
}
