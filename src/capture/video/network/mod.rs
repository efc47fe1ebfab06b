//! Cameras on the network.
//!
//! Each protocol has a folder with its client. A client's only job is to push what it receives into a `Feed`. Clients
//! run inside perch, so a camera's login never reaches a decoder process. Their parsers have no I/O, and are fuzzed.

mod authenticator;
mod backlog;
mod challenge;
mod child_stream;
mod coded_queue;
mod connection;
mod feed;
mod flv;
#[cfg(test)]
mod fuzz;
mod gpu_stream;
mod http;
mod logins;
mod replay;
mod rtmp;
mod rtp;
mod rtsp;
mod source;
mod status_codes;
mod target;
mod thinning;
mod tls;
mod watch;

pub use logins::retry_logins;
pub use source::{NetworkSource, Origin};
pub use target::Target;
