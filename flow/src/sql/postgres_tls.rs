//! `sslmode` and `sslrootcert` in a PostgreSQL URL, as libpq means them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) fn configure(url: &str, dir: &Path) -> Result<(Config, MakeRustlsConnect)> {
    let ((_, address), mut others) = (url.split_once("://").unwrap_or_default(), Vec::new());
    let (address, query) = address.split_once('?').unwrap_or((address, ""));
    let (mut mode, mut roots) = ("prefer", None);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", value)) => mode = value,
            Some(("sslrootcert", value)) => {
                roots = Some(percent_encoding::percent_decode_str(value).decode_utf8()?)
            }
            _ => others.push(pair),
        }
    }
    let mut config: Config = format!("postgres://{address}?{}", others.join("&")).parse()?;
    if config.get_application_name().is_none() {
        config.application_name("workchain");
    }
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => bail!("sslmode is one of disable, prefer, require, verify-ca and verify-full"),
    });
    let roots = match roots.as_deref() {
        Some(path) if path != "system" => Some(
            verifier(&dir.join(path))
                .with_context(|| format!("could not read sslrootcert {path}"))?,
        ),
        None if !mode.starts_with("verify") => None,
        _ => return Ok((config, MakeRustlsConnect::new(crate::tls::verifying()?))),
    };
    let algorithms =
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
    let verifier = Arc::new(Verifier { roots, checks_name: mode == "verify-full", algorithms });
    let tls = crate::tls::builder()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    Ok((config, MakeRustlsConnect::new(tls)))
}

fn verifier(roots: &Path) -> Result<Arc<WebPkiServerVerifier>> {
    let mut store = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(roots)? {
        store.add(certificate?)?;
    }
    Ok(WebPkiServerVerifier::builder_with_provider(
        store.into(),
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .build()?)
}

/// With no roots it only encrypts, as `prefer` and `require` do in libpq.
#[derive(Debug)]
struct Verifier {
    roots: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.roots.as_ref().map(|roots| roots.verify_server_cert(own, chain, name, ocsp, now))
        {
            Some(Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            ))) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
