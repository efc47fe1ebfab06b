//! The tokens that clients on the network need: where they are stored, and how a request carries one.

use crate::config::web::{WebPlan, read_token};
use crate::types::files::create_private;
use crate::types::secret::Secret;
use anyhow::{Context, Result};
use axum::http::header::{AUTHORIZATION, COOKIE};
use axum::http::{HeaderMap, HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use subtle::ConstantTimeEq;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The longest that browsers keep a cookie. Each visit to the page starts it anew.
const COOKIE_SECONDS: u32 = 400 * 24 * 3600;

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Full,
    /// Only `GET` and `HEAD`.
    ViewOnly,
}

impl Access {
    pub fn stored_path(self, state_dir: &Path) -> PathBuf {
        state_dir.join(if self == Self::Full { "web-token" } else { "web-view-token" })
    }

    pub fn given_token(self, plan: &WebPlan) -> Option<Secret> {
        if self == Self::Full { plan.token.clone() } else { plan.view_token.clone() }
    }
}

/// The token that gives TCP clients this access. It is the config's, if that has one. Otherwise a server that needs a
/// token generates one and stores it for later runs.
pub fn for_tcp(plan: &WebPlan, access: Access, state_dir: &Path) -> Result<Option<Secret>> {
    let given = access.given_token(plan);
    if given.is_some() || !plan.needs_token() {
        return Ok(given);
    }
    let path = access.stored_path(state_dir);
    if !path.exists() {
        generate(&path).with_context(|| format!("cannot store a token in {}", path.display()))?;
    }
    read_token(&path).map(Some).context("the stored token cannot be used; remove its file to get a new one")
}

fn generate(path: &Path) -> Result<()> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(create_private(path, &(hex::encode(bytes) + "\n"))?)
}

/// The token, percent-encoded for a URL or a cookie.
pub fn escaped(token: &Secret) -> String {
    utf8_percent_encode(token.expose(), RESERVED).to_string()
}

/// If a request carries both tokens, the earlier source here decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TokenSource {
    Query,
    Bearer,
    Cookie,
}

pub struct TokenCheck {
    pub access: Access,
    digest: [u8; 32],
    cookie_name: String,
    pub set_cookie: HeaderValue,
}

impl TokenCheck {
    pub fn new(token: &Secret, access: Access, port: u16, has_https: bool) -> Self {
        // Cookies are shared between a host's ports, and a demo may run beside the service.
        // A browser lets no plain page replace a `Secure` cookie, so the two kinds must not share a name.
        let (scheme, secure) = if has_https { ("_https", "; Secure") } else { ("", "") };
        let cookie_name = format!("perch_{port}{scheme}");
        // With `SameSite=Strict`, a browser would not send the cookie when following a link from a chat or a dashboard.
        let cookie = format!(
            "{cookie_name}={}; Max-Age={COOKIE_SECONDS}; Path=/; HttpOnly; SameSite=Lax{secure}",
            escaped(token)
        );
        let set_cookie = HeaderValue::try_from(cookie).expect("it is escaped");
        Self { access, digest: Sha256::digest(token.expose()).into(), cookie_name, set_cookie }
    }

    /// Finds where a request carries the right token. One match is enough, so that a stale cookie cannot block a link
    /// with a new token.
    pub fn find(&self, uri: &Uri, headers: &HeaderMap) -> Option<TokenSource> {
        let texts = |name| headers.get_all(name).into_iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
        let is_in = |list: &str, separator, name: &str| {
            let pairs = list.split(separator).filter_map(|pair: &str| pair.trim().split_once('='));
            pairs
                .filter(|(key, _)| *key == name)
                // A form sends the spaces around a pasted token as plus signs.
                .flat_map(|(_, value)| [value, value.trim_matches('+')])
                .any(|value| self.matches(&Vec::from_iter(percent_decode_str(value))))
        };
        let is_bearer = |(scheme, token): (&str, &str)| {
            scheme.eq_ignore_ascii_case("bearer") && self.matches(token.trim().as_bytes())
        };
        if uri.query().is_some_and(|query| is_in(query, '&', "token")) {
            Some(TokenSource::Query)
        } else if texts(AUTHORIZATION).filter_map(|text| text.split_once(' ')).any(is_bearer) {
            Some(TokenSource::Bearer)
        } else {
            texts(COOKIE).any(|cookies| is_in(cookies, ';', &self.cookie_name)).then_some(TokenSource::Cookie)
        }
    }

    /// Compares digests, so that the time taken does not even reveal the token's length.
    fn matches(&self, token: &[u8]) -> bool {
        Sha256::digest(token).as_slice().ct_eq(&self.digest).into()
    }
}
