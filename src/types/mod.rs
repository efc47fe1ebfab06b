//! The data and the small helpers that every other layer shares.

pub mod backoff;
pub mod buffer;
pub mod certificates;
pub mod clock;
pub mod cover;
pub mod files;
pub mod frame;
pub mod geometry;
pub mod layout;
pub mod name_lookup;
pub mod postprocess;
pub mod preprocess;
pub mod progress;
pub mod queue_health;
pub mod rate_limit;
pub mod result;
pub mod secret;
pub mod stop;
pub mod tensor;
pub mod text;
