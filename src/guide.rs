//! The manual. Its examples are compiled and run as tests.

#[doc = include_str!("../docs/jobs.md")]
pub mod jobs {}

#[doc = include_str!("../docs/chains.md")]
pub mod chains {}

#[doc = include_str!("../docs/handlers.md")]
pub mod handlers {}

#[doc = include_str!("../docs/steps.md")]
pub mod steps {}

#[doc = include_str!("../docs/states.md")]
pub mod states {}

#[doc = include_str!("../docs/limits.md")]
pub mod limits {}

#[doc = include_str!("../docs/conditions.md")]
pub mod conditions {}

#[doc = include_str!("../docs/offline.md")]
pub mod offline {}

#[doc = include_str!("../docs/background.md")]
pub mod background {}

#[cfg(any(not(doctest), feature = "sqlcipher"))]
#[doc = include_str!("../docs/encryption.md")]
pub mod encryption {}

#[doc = include_str!("../docs/platforms.md")]
pub mod platforms {}

#[doc = include_str!("../docs/updates.md")]
pub mod updates {}

#[doc = include_str!("../docs/middleware.md")]
pub mod middleware {}

#[doc = include_str!("../docs/definitions.md")]
pub mod definitions {}

#[doc = include_str!("../docs/schedules.md")]
pub mod schedules {}

#[doc = include_str!("../docs/storage.md")]
pub mod storage {}

#[cfg(any(not(doctest), feature = "postgres"))]
#[doc = include_str!("../docs/postgres.md")]
pub mod postgres {}

#[doc = include_str!("../docs/guarantees.md")]
pub mod guarantees {}

#[doc = include_str!("../docs/testing.md")]
pub mod testing {}

#[doc = include_str!("../docs/workmanager.md")]
pub mod workmanager {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}
