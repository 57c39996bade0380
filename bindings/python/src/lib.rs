//! The native module of the Python package. It passes requests on, and lets Python's own threads wait for the replies.

mod calls;

/// The module `workchain._native`.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::calls::{NativeError, Object, Pending, Woken};
}
