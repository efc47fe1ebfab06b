//! Work on pixels and tensors: reading pictures, preparing, decoding and drawing.

pub mod blur;
mod brush;
pub mod convert;
pub mod decode;
pub mod demo_scene;
pub mod draw;
mod fault;
pub mod mask;
pub mod picture;
pub mod prepare;
pub mod readout;
pub mod survey;
#[cfg(test)]
pub mod testing;
pub mod tiles;
