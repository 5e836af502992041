//! Who may decide that a volume grows.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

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
