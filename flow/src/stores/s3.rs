//! Resources in S3, and in stores that speak its protocol.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Key};
use object_store::path::Path as Object;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use url::Url;
use workchain::Failure;

use crate::run::{ResourceStore, permanent_failure};

/// A URL that ends in `/` is all the objects under it.
pub(crate) struct S3;

#[async_trait]
impl ResourceStore for S3 {
    fn settings(&self) -> Option<&[&str]> {
        Some(&["endpoint", "region", "access_key", "secret_key", "session_token", "credentials"])
    }

    async fn fetch(
        &self,
        from: &Url,
        with: &BTreeMap<String, String>,
        to: &Path,
    ) -> Result<(), Failure> {
        let (bucket, object) =
            (bucket(from, with)?, Object::from_url_path(from.path()).map_err(permanent_failure)?);
        if !from.path().ends_with('/') {
            return download(&bucket, &object, to).await;
        }
        let mut objects = bucket.list(Some(&object));
        while let Some(found) = objects.try_next().await.map_err(plain)? {
            let mut parts = found.location.prefix_match(&object).into_iter().flatten();
            let path = parts.try_fold(to.to_owned(), |path, part| within(&path, part.as_ref()));
            let path = path.ok_or_else(|| {
                permanent_failure(format!(
                    "{:?} cannot be the name of a file here",
                    found.location.as_ref()
                ))
            })?;
            // Such as the empty object by which a console shows a folder.
            if found.size == 0 && bucket.head(&found.location).await.is_err() {
                continue;
            }
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            download(&bucket, &found.location, &path).await?;
        }
        if to.exists() { Ok(()) } else { Err("there is no object under it".into()) }
    }
}

/// `None` if the part of a key is more than a name. On Windows, `..\x` and `C:x` would lead out of the folder, and
/// `a:b` into another file.
fn within(folder: &Path, part: &str) -> Option<PathBuf> {
    let is_name = Path::new(part).components().eq([Component::Normal(part.as_ref())]);
    (is_name && !(cfg!(windows) && part.contains(':'))).then(|| folder.join(part))
}

/// With no key, requests are not signed.
fn bucket(from: &Url, with: &BTreeMap<String, String>) -> Result<AmazonS3, Failure> {
    let (builder, is_signed) = crate::aws::settings(with)?;
    let builder = builder
        .with_bucket_name(from.host_str().unwrap_or_default())
        .with_skip_signature(!is_signed)
        .with_allow_http(true)
        // The client's own limit is 30 seconds for a whole object.
        .with_config(Key::Client(ClientConfigKey::Timeout), "24h")
        .with_config(Key::Client(ClientConfigKey::ReadTimeout), "2m")
        .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() });
    builder.build().map_err(permanent_failure)
}

async fn download(bucket: &AmazonS3, object: &Object, to: &Path) -> Result<(), Failure> {
    let mut chunks = bucket.get(object).await.map_err(plain)?.into_stream();
    let mut file = tokio::fs::File::create_new(to).await?;
    while let Some(chunk) = chunks.try_next().await.map_err(plain)? {
        file.write_all(&chunk).await?;
    }
    Ok(file.flush().await?)
}

/// Each of the client's errors repeats its cause.
fn plain(error: object_store::Error) -> Failure {
    match error {
        object_store::Error::NotFound { .. } => "there is no such object".into(),
        other => other.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_key_stays_in_its_folder() {
        let folder = Path::new("day");
        assert_eq!(within(folder, "a b.csv"), Some(folder.join("a b.csv")));
        assert_eq!(
            [within(folder, ".."), within(folder, "a/b"), within(folder, "")],
            [None, None, None]
        );
        for part in [r"..\..\x", r"C:\x", "C:x", r"\x", r"a\", "a.txt:hidden"] {
            assert_eq!(within(folder, part).is_none(), cfg!(windows), "{part}");
        }
    }
}
