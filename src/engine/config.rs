//! The options with which an engine is opened.

use std::sync::Arc;

use super::{BulkSizes, Scratch};
use crate::store::StoreOptions;

#[derive(Debug, Clone)]
pub(crate) struct Config {
    pub store_options: StoreOptions,
    /// For jitter that is the same in every run of a test.
    pub seed: Option<u64>,
    pub scratch: Option<Arc<Scratch>>,
    pub bulk_sizes: BulkSizes,
}
