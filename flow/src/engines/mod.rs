//! The task types that drive data and machine-learning systems.

#[cfg(feature = "http")]
mod api;
mod arguments;
mod datax;
mod documents;
mod dvc;
#[cfg(feature = "aws")]
mod emr;
#[cfg(feature = "http")]
mod flink;
mod hive;
mod jupyter;
mod kubectl;
mod kubeflow;
mod kubernetes;
mod mlflow;
mod scripts;
#[cfg(feature = "http")]
mod seatunnel;
#[cfg(feature = "http")]
mod spark;
#[cfg(feature = "http")]
mod zeppelin;

#[cfg(feature = "aws")]
pub(crate) use emr::Emr;
pub(crate) use {
    datax::DataX, dvc::Dvc, hive::Hive, jupyter::Jupyter, kubeflow::Kubeflow,
    kubernetes::Kubernetes, mlflow::Mlflow,
};
#[cfg(feature = "http")]
pub(crate) use {flink::Flink, seatunnel::SeaTunnel, spark::Spark, zeppelin::Zeppelin};

use workchain::Failure;

use crate::run::{RemoteState, Submitted};
use crate::text::Mistake;

/// Each key comes with whether it is given.
fn one_of(task_type: &str, keys: &[(&str, bool)]) -> Result<(), Mistake> {
    if keys.iter().filter(|(_, is_given)| *is_given).count() == 1 {
        return Ok(());
    }
    let names = Vec::from_iter(keys.iter().map(|(key, _)| format!("`{key}`")));
    Err(Mistake::new(format!("a `{task_type}` task has one of {}", names.join(", "))))
}

/// Refuses the first of `keys` that is given.
fn only_with(other: &str, is_there: bool, keys: &[(&str, bool)]) -> Result<(), Mistake> {
    match keys.iter().find(|(_, is_given)| *is_given && !is_there) {
        Some((key, _)) => Err(Mistake::new(format!("`{key}` goes with `{other}`")).under(*key)),
        None => Ok(()),
    }
}

/// For an error that leaves it open whether the system took the job.
fn unless_unsure(submitted: Result<String, Failure>) -> Result<Submitted, Failure> {
    const SIGNS: [&str; 8] = [
        "could not reach",
        "answered 502",
        "answered 503",
        "answered 504",
        "(Timeout)",
        "(InternalError)",
        "(ServiceUnavailable)",
        "Unable to connect",
    ];
    submitted.map(Submitted::As).or_else(|error| match format!("{error:?}") {
        said if SIGNS.iter().any(|sign| said.contains(sign)) => Ok(Submitted::Unsure(said)),
        _ => Err(error),
    })
}

/// From the system's own word for the state.
fn going(state: &str) -> RemoteState {
    RemoteState::Going(format!("is {}", state.to_lowercase().replace('_', " ")))
}

fn failed(state: &str, reason: Option<&str>) -> RemoteState {
    let reason = reason.map(str::trim).filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    RemoteState::Failed(format!("ended as {state}{reason}"))
}

/// The innermost cause in a Java stack trace.
#[cfg(feature = "http")]
fn root_cause(trace: &str) -> Option<&str> {
    let mut causes = trace.lines().filter_map(|line| line.strip_prefix("Caused by: "));
    causes.next_back().or(trace.lines().next())
}
