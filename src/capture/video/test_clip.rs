//! A short H.264 stream whose pixels are known exactly, for checking a decoder. Making it needs no encoder, since every
//! macroblock is raw (I_PCM). The syntax is that of ITU-T H.264, section 7.3.

use crate::types::buffer::{Heap, Pool};
use crate::types::frame::Image;
use crate::types::geometry::Size;
use crate::types::layout::{Layout, PixelFormat};
use anyhow::Result;
use std::sync::Arc;

/// Its rows are no multiple of any usual pitch, and its last macroblocks are cropped.
const SIZE: Size = Size::new(336, 184);
const FRAMES: u32 = 6;
const RAW_MACROBLOCK: u32 = 25;

/// A sample of plane 0 (luma), 1 or 2. No two frames, planes or neighbours are alike.
fn sample(frame: u32, plane: u32, x: u32, y: u32) -> u8 {
    (64 + (x * (5 + 2 * plane) + y * (11 + 6 * plane) + frame * 37) % 128) as u8
}

pub fn pictures() -> Result<Vec<Image>> {
    let layout = Layout::packed(PixelFormat::Nv12, SIZE);
    let pool = Pool::new(Arc::new(Heap), 0, 0)?;
    let picture = |frame| {
        let luma = (0..SIZE.height).flat_map(|y| (0..SIZE.width).map(move |x| sample(frame, 0, x, y)));
        let chroma =
            (0..SIZE.height / 2).flat_map(|y| (0..SIZE.width).map(move |x| sample(frame, 1 + x % 2, x / 2, y)));
        let mut buffer = pool.lease(layout.byte_len())?;
        buffer.iter_mut().zip(luma.chain(chroma)).for_each(|(byte, sample)| *byte = sample);
        Image::new(buffer, layout)
    };
    (0..FRAMES).map(picture).collect()
}

pub fn frames() -> Vec<Vec<u8>> {
    let (columns, rows) = (SIZE.width.div_ceil(16), SIZE.height.div_ceil(16));
    let coded = |frame| {
        let mut stream = Vec::new();
        // Constrained Baseline at level 3, with one reference frame and pictures in the order of decoding.
        let mut sps = Unit::new(0x67);
        sps.number(0x42_c0_1e, 24).golombs(&[0, 0, 2, 1]).number(0, 1).golombs(&[columns - 1, rows - 1]);
        sps.number(0b111, 3).golombs(&[0, 0, 0, (16 * rows - SIZE.height) / 2]);
        // The usability information says only that the colours are BT.601.
        sps.number(0b1001, 4).number(5, 3).number(0b01, 2).number(0x06_06_06, 24).number(0, 6).end(&mut stream);
        let mut pps = Unit::new(0x68);
        pps.golombs(&[0, 0]).number(0, 2).golombs(&[0, 0, 0]).number(0, 3).golombs(&[0, 0, 0]).number(0b100, 3);
        pps.end(&mut stream);
        // An IDR picture of one I slice, without the deblocking filter.
        let mut slice = Unit::new(0x65);
        slice.golombs(&[0, 7, 0]).number(0, 4).golombs(&[frame]).number(0, 2).golombs(&[0, 1]);
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
            slice.golombs(&[RAW_MACROBLOCK]).free_bits = 0;
            for (plane, side) in [(0, 16), (1, 8), (2, 8)] {
                let place = |at| sample(frame, plane, column * side + at % side, row * side + at / side);
                slice.bytes.extend((0..side * side).map(place));
            }
        }
        slice.end(&mut stream);
        stream
    };
    (0..FRAMES).map(coded).collect()
}

/// A NAL unit that is being written. None here has two zero bytes in a row, so nothing needs escaping.
struct Unit {
    bytes: Vec<u8>,
    free_bits: u32,
}

impl Unit {
    fn new(header: u8) -> Self {
        Self { bytes: vec![0, 0, 0, 1, header], free_bits: 0 }
    }

    fn number(&mut self, value: u32, bits: u32) -> &mut Self {
        for bit in (0..bits).rev() {
            if self.free_bits == 0 {
                self.bytes.push(0);
                self.free_bits = 8;
            }
            self.free_bits -= 1;
            *self.bytes.last_mut().expect("a unit has a header") |= ((value >> bit & 1) as u8) << self.free_bits;
        }
        self
    }

    fn golombs(&mut self, values: &[u32]) -> &mut Self {
        values.iter().fold(self, |unit, value| unit.number(value + 1, 2 * (value + 1).ilog2() + 1))
    }

    fn end(&mut self, stream: &mut Vec<u8>) {
        stream.extend(&self.number(1, 1).bytes);
    }
}
