//! Gives a client its OAuth token. The crate's way needs polling, and has no extensions.

use std::ffi::{CString, c_char};
use std::time::UNIX_EPOCH;

use frazil_net::Token;
use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;

/// The error does not quote the token.
pub(crate) fn set<C: ClientContext>(
    client: &Client<C>,
    token: &Token,
    extensions: &[(String, String)],
) -> Result<(), &'static str> {
    let refused =
        "the OAuth token has expired, or it or an extension has characters that SASL forbids";
    let c_string = |text: &str| CString::new(text).map_err(|_| refused);
    let texts =
        extensions.iter().flat_map(|(name, value)| [name, value]).map(|text| c_string(text));
    let (texts, value) = (texts.collect::<Result<Vec<_>, _>>()?, c_string(&token.text)?);
    let mut pointers: Vec<*const c_char> = texts.iter().map(|text| text.as_ptr()).collect();
    let end_ms = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    // SAFETY: the client is live, librdkafka copies all the strings, and it writes no error text
    // into a buffer of size zero.
    let code = unsafe {
        let principal = c"frazil".as_ptr();
        let count = pointers.len();
        rd::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            end_ms,
            principal,
            pointers.as_mut_ptr(),
            count,
            std::ptr::null_mut(),
            0,
        )
    };
    (RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError).then_some(()).ok_or(refused)
}
