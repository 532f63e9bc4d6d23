//! Trust stores and key stores, as Kafka's `ssl.*` properties name them.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use rustls::crypto::CryptoProvider;

const MAX_STORE_BYTES: u64 = 16 << 20;
const JKS_STARTS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce, 0xce, 0xce, 0xce]];
/// Java's properties that have no job here. A store's content tells its type.
const IGNORED: [&str; 9] = [
    "cipher.suites",
    "enabled.protocols",
    "keymanager.algorithm",
    "keystore.type",
    "protocol",
    "provider",
    "secure.random.implementation",
    "trustmanager.algorithm",
    "truststore.type",
];

/// Which servers a client trusts, and how it proves who it is. Files are read only on request.
#[derive(Clone, Default)]
pub struct Tls {
    truststore: Store,
    keystore: Store,
    key: Option<String>,
    key_password: Option<String>,
    /// Whether a trusted certificate will do for any host.
    pub ignores_host_names: bool,
    pub(crate) trusts_system_too: bool,
}

#[derive(Clone, Default)]
struct Store {
    location: Option<String>,
    password: Option<String>,
    /// As PEM, in the place of a file.
    certificates: Option<String>,
}

/// A private key and its certificates, as PEM.
pub struct Identity {
    /// The key, not encrypted.
    pub key: String,
    /// Its own certificate, and then those that vouch for it.
    pub chain: String,
}

impl Tls {
    /// Takes a property, named without its `ssl.`, and returns whether it is one of ours.
    pub fn set(&mut self, name: &str, value: &str) -> bool {
        let slot = match name {
            "truststore.location" => &mut self.truststore.location,
            "truststore.password" => &mut self.truststore.password,
            "truststore.certificates" => &mut self.truststore.certificates,
            "keystore.location" => &mut self.keystore.location,
            "keystore.password" => &mut self.keystore.password,
            "keystore.certificate.chain" => &mut self.keystore.certificates,
            "keystore.key" => &mut self.key,
            "key.password" => &mut self.key_password,
            "endpoint.identification.algorithm" => {
                self.ignores_host_names = value.is_empty() || value.eq_ignore_ascii_case("none");
                return true;
            }
            _ => return IGNORED.contains(&name),
        };
        *slot = (!value.is_empty()).then(|| value.to_owned());
        true
    }

    /// The same for a further service, which may well be a public one.
    #[must_use]
    pub fn or_public(&self) -> Self {
        Self { trusts_system_too: true, ..self.clone() }
    }

    /// The certificates to trust, as PEM, unless they are the system's.
    pub fn trusted(&self) -> Result<Option<String>, String> {
        let read = || {
            let Some((certificates, _)) = self.truststore.open(None)? else { return Ok(None) };
            to_pem(&certificates).map(Some)
        };
        read().map_err(|why: String| self.truststore.blame("trust store", &why))
    }

    /// The client's own key, if it has one.
    pub fn identity(&self) -> Result<Option<Identity>, String> {
        let password = self.key_password.as_ref().or(self.keystore.password.as_ref());
        let password = password.map_or("", String::as_str);
        let read = || {
            let Some((chain, key)) = self.keystore.open(Some(password))? else { return Ok(None) };
            let key = match &self.key {
                Some(text) => pem_key(text, password)?,
                None => key,
            };
            let key = key.ok_or("it holds no private key")?.private_key_to_pem_pkcs8();
            let key =
                String::from_utf8_lossy(&key.map_err(|error| error.to_string())?).into_owned();
            Ok(Some(Identity { key, chain: to_pem(&chain)? }))
        };
        read().map_err(|why: String| self.keystore.blame("key store", &why))
    }
}

type Content = (Vec<X509>, Option<PKey<Private>>);

impl Store {
    /// A key in PEM is read only with a `key_password`, which may be empty.
    fn open(&self, key_password: Option<&str>) -> Result<Option<Content>, String> {
        let bytes = match (&self.certificates, &self.location) {
            (Some(text), _) => text.clone().into_bytes(),
            (None, Some(path)) => read_file(path).map_err(|error| error.to_string())?,
            (None, None) => return Ok(None),
        };
        if JKS_STARTS.iter().any(|start| bytes.starts_with(start)) {
            let path = self.location.as_deref().unwrap_or_default().replace('\'', r"'\''");
            return Err(format!(
                "it is in Java's JKS format; convert it with: keytool -importkeystore -srckeystore \
                 '{path}' -destkeystore '{path}.p12' -deststoretype PKCS12"
            ));
        }
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains("-----BEGIN ") {
            return pkcs12(&bytes, self.password.as_deref().unwrap_or_default()).map(Some);
        }
        let certificates = X509::stack_from_pem(tidy_pem(&text, "CERTIFICATE").as_bytes());
        let key = key_password.map(|password| pem_key(&text, password)).transpose()?;
        Ok(Some((certificates.map_err(|_| "a certificate in it is damaged")?, key.flatten())))
    }

    fn blame(&self, kind: &str, why: &str) -> String {
        format!(
            "cannot use the {kind} {}: {why}",
            self.location.as_deref().unwrap_or("in the config")
        )
    }
}

/// The cryptography of all TLS in HTTP.
pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "`ring` builds with nothing but a C compiler")]
    rustls::crypto::ring::default_provider().into()
}

fn read_file(path: &str) -> std::io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !std::fs::metadata(path)?.is_file() {
        return Err(std::io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_STORE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

fn pkcs12(bytes: &[u8], password: &str) -> Result<Content, String> {
    let store = Pkcs12::from_der(bytes).map_err(|_| "it is neither PEM nor PKCS#12")?;
    let parts = store.parse2(password).map_err(|error| {
        match error.to_string().contains("unsupported") {
            true => "its cipher is outdated; export it again with a current keytool or openssl",
            false => "its password is wrong",
        }
    })?;
    Ok((parts.cert.into_iter().chain(parts.ca.into_iter().flatten()).collect(), parts.pkey))
}

fn pem_key(text: &str, password: &str) -> Result<Option<PKey<Private>>, String> {
    // The older encrypted form has header lines, so it must stay as it is.
    let pem =
        if text.contains("Proc-Type:") { text.to_owned() } else { tidy_pem(text, "PRIVATE KEY") };
    let key = (!pem.is_empty()).then(|| {
        PKey::private_key_from_pem_callback(pem.as_bytes(), |buffer| {
            let length = password.len().min(buffer.len());
            buffer[..length].copy_from_slice(&password.as_bytes()[..length]);
            Ok(length)
        })
    });
    key.transpose().map_err(|_| "its key is damaged, or ssl.key.password is wrong".into())
}

/// The blocks whose labels end so. In a properties file they have lost their line ends.
fn tidy_pem(text: &str, label_end: &str) -> String {
    let blocks = text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let body: String =
            rest.split_once("-----END ")?.0.replace("\\n", "").split_whitespace().collect();
        let lines: Vec<_> = body.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        let block =
            format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"));
        label.ends_with(label_end).then_some(block)
    });
    blocks.collect()
}

fn to_pem(certificates: &[X509]) -> Result<String, String> {
    let blocks: Result<Vec<_>, _> =
        certificates.iter().map(|certificate| certificate.to_pem()).collect();
    match blocks.map_err(|error| error.to_string())?.concat() {
        none if none.is_empty() => Err("it holds no certificate".into()),
        pem => Ok(String::from_utf8_lossy(&pem).into_owned()),
    }
}
