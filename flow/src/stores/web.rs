//! Resources by HTTP, and from Hadoop by WebHDFS.

use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use url::Url;
use workchain::Failure;

use crate::net;
use crate::run::ResourceStore;

/// Its settings are the headers of the request.
pub(crate) struct Web;

#[async_trait]
impl ResourceStore for Web {
    fn settings(&self) -> Option<&[&str]> {
        None
    }

    async fn fetch(
        &self,
        from: &Url,
        with: &BTreeMap<String, String>,
        to: &Path,
    ) -> Result<(), Failure> {
        // The client itself drops this header when a redirect changes the host.
        let client = net::builder(
            &reqwest::Method::GET,
            with.keys().all(|name| name.eq_ignore_ascii_case("authorization")),
        )?;
        let client = client.gzip(!net::is_packed(from.path())).build()?;
        let request = with
            .iter()
            .fold(client.get(from.clone()), |request, (name, value)| request.header(name, value));
        let mut response = net::successful(net::send(request).await?).await?;
        let mut file = tokio::fs::File::create_new(to).await?;
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            file.write_all(&chunk).await?;
        }
        Ok(file.flush().await?)
    }
}

/// The name node sends the request on to a data node.
pub(crate) struct WebHdfs;

#[async_trait]
impl ResourceStore for WebHdfs {
    fn settings(&self) -> Option<&[&str]> {
        Some(&["user", "token"])
    }

    async fn fetch(
        &self,
        from: &Url,
        with: &BTreeMap<String, String>,
        to: &Path,
    ) -> Result<(), Failure> {
        let (scheme, port) =
            if from.scheme() == "swebhdfs" { ("https", 9871) } else { ("http", 9870) };
        let (host, port, path) =
            (from.host_str().unwrap_or_default(), from.port().unwrap_or(port), from.path());
        let mut url = net::url(&format!("{scheme}://{host}:{port}/webhdfs/v1{path}?op=OPEN"))?;
        let asked = [("user.name", "user"), ("delegation", "token")]
            .into_iter()
            .filter_map(|(key, setting)| Some((key, with.get(setting)?)));
        url.query_pairs_mut().extend_pairs(asked);
        Web.fetch(&url, &BTreeMap::new(), to).await
    }
}
