//! What work can require of the device or the application.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that must hold for a work to start, and to go on running.
///
/// A string converts to the built-in condition that it spells, in any letter case and with `-`,
/// `_` or spaces (`"network"`, `"battery-not-low"`), and otherwise to a named one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Condition {
    /// The device has a network connection.
    Network,
    /// It has one that is not metered.
    Unmetered,
    /// It is on mains power. A device without a battery always is.
    Charging,
    /// The battery is charging or above 15%. A device without one is never low.
    BatteryNotLow,
    /// The disk of the queue's file, or of its [local folders](crate::Queue::local_folder), has
    /// 500 MiB free, or 5% if that is less.
    StorageNotLow,
    /// Nobody is using the device.
    Idle,
    /// A name that the application sets on its worker, made from a string.
    #[non_exhaustive]
    Named(String),
}

impl Condition {
    pub(crate) const BUILT_IN: [Self; 6] = [
        Self::Network,
        Self::Unmetered,
        Self::Charging,
        Self::BatteryNotLow,
        Self::StorageNotLow,
        Self::Idle,
    ];

    /// The name, as `Display` writes it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Network => "network",
            Self::Unmetered => "unmetered",
            Self::Charging => "charging",
            Self::BatteryNotLow => "battery-not-low",
            Self::StorageNotLow => "storage-not-low",
            Self::Idle => "idle",
            Self::Named(name) => name,
        }
    }

    pub(crate) fn is_device(&self) -> bool {
        !matches!(self, Self::Named(_))
    }
}

impl From<String> for Condition {
    fn from(name: String) -> Self {
        let letters = |text: &str| text.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let typed = letters(&name);
        (Self::BUILT_IN.into_iter())
            .find(|condition| letters(condition.as_str()) == typed)
            .unwrap_or(Self::Named(name))
    }
}

impl From<&str> for Condition {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.as_str().to_owned()
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
