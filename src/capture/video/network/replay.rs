//! Plays frames that perch holds itself as a camera would send them, so that a check can take a camera's whole path.

use super::feed::Feed;
use crate::capture::coded::Codec;
use crate::capture::video::bitstream::Assembler;
use anyhow::Result;
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(40);
/// The same period, on a camera's clock of 90 kHz.
const PERIOD_TICKS: usize = 3600;

/// Repeats the frames, which are H.264, until it is dropped.
pub async fn play(frames: &[Vec<u8>], feed: &Feed) -> Result<()> {
    feed.connected("none");
    let mut assembler = Assembler::new(Codec::H264);
    let mut received = Vec::new();
    for (time, frame) in (0..).step_by(PERIOD_TICKS).zip(frames.iter().cycle()) {
        assembler.push(frame, time, &mut received)?;
        assembler.end_frame(&mut received)?;
        feed.push(&mut received);
        tokio::time::sleep(PERIOD).await;
    }
    Ok(())
}
