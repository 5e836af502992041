//! Who may decide that a volume grows.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    Finding, Reason, Sources,
    annotations::{MODE, Setting},
};

/// Ordered from least to most permissive, so that `min` restricts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Off,
    Manual,
    Auto,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "manual" => Ok(Self::Manual),
            "auto" => Ok(Self::Auto),
            _ => Err("write auto, manual or off"),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Off => "off",
            Self::Manual => "manual",
            Self::Auto => "auto",
        })
    }
}

/// The agent's `--default-mode` and `--max-mode`.
#[derive(Clone, Copy, Debug)]
pub struct ModeLimits {
    pub default: Mode,
    pub max: Mode,
}

impl Sources {
    /// Whether an administrator chose a mode. A claim is a tenant's, and does not count.
    pub fn mode_is_set(&self) -> bool {
        self.granted(MODE).is_some()
    }

    /// The mode in force. `Err` means off, and says who turned it off.
    pub fn mode(&self, limits: ModeLimits) -> Result<Mode, Finding> {
        let default = || Ok((limits.default, "the agent's --default-mode".to_owned()));
        let granted = self.granted(MODE).map_or_else(default, read)?;
        let asked = self.on_claim(MODE).map(read).transpose()?;
        let cap = (limits.max, "the agent's --max-mode".to_owned());
        match [granted].into_iter().chain(asked).fold(cap, |least, next| if next.0 < least.0 { next } else { least }) {
            (Mode::Off, source) => Err(Finding::new(
                Reason::Disabled,
                format!("{source} is off. Set it to auto or manual to let the volume grow."),
            )),
            (mode, _) => Ok(mode),
        }
    }
}

fn read(setting: Setting) -> Result<(Mode, String), Finding> {
    let mode = setting.read(|text| text.parse().map_err(|advice| format!("It counts as off: {advice}.")))?;
    Ok((mode, setting.source()))
}

#[cfg(test)]
mod tests {
    use super::{Mode::*, *};

    fn resolve(class: &str, volume: &str, claim: &str, max: Mode) -> Result<Mode, Reason> {
        let set = |text: &str| (text != "-").then_some((MODE, text)).into_iter().collect();
        Sources { class: set(class), volume: set(volume), claim: set(claim) }
            .mode(ModeLimits { default: Manual, max })
            .map_err(|finding| finding.reason)
    }

    #[test]
    fn the_volume_overrides_the_class_which_overrides_the_default() {
        assert_eq!(resolve("-", "-", "-", Auto), Ok(Manual));
        assert_eq!(resolve(" Auto\n", "-", "-", Auto), Ok(Auto));
        assert_eq!(resolve("off", "auto", "-", Auto), Ok(Auto));
        assert_eq!(resolve("auto", "off", "-", Auto), Err(Reason::Disabled));
    }

    #[test]
    fn a_claim_and_the_cap_only_restrict() {
        assert_eq!(resolve("-", "-", "auto", Auto), Ok(Manual));
        assert_eq!(resolve("off", "-", "auto", Auto), Err(Reason::Disabled));
        assert_eq!(resolve("auto", "-", "manual", Auto), Ok(Manual));
        assert_eq!(resolve("auto", "auto", "auto", Manual), Ok(Manual));
        assert_eq!(resolve("auto", "-", "-", Off), Err(Reason::Disabled));
    }

    #[test]
    fn an_unreadable_mode_is_off() {
        for (class, volume, claim) in [("on", "-", "-"), ("auto", "", "-"), ("auto", "-", "of")] {
            assert_eq!(resolve(class, volume, claim, Auto), Err(Reason::InvalidPolicy));
        }
    }
}
