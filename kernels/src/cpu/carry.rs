//! Putting each stream's past in front of its chunk, with the Snake activation on the way.

use super::Cpu;
use super::math::Math;
use super::memory::{Blocks, Rows, RowsMut};
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use crate::{BLANK, Past, Snake};

pub fn carry(
    cpu: &Cpu,
    x: Rows,
    snake: Option<&Snake<Cpu>>,
    streams: &[[u32; 4]],
    past: &mut Past<Cpu>,
    out: RowsMut,
) {
    let (reach, width) = (past.rows, past.width);
    assert_eq!((x.width, out.width), (width, width));
    for (index, &[first, rows, earlier, place]) in
        streams.iter().take_while(|stream| stream[1] > 0).enumerate()
    {
        let (first, rows) = (first as usize, rows as usize);
        let (start, blocks) = (past.carried_rows(first, index), Blocks::of_rows(rows, width));
        cpu.run(blocks.count(), &Activate { x, snake, first, blocks, out: &out, first_out: start + reach });
        let kept = |place: u32, row: usize| (place as usize * reach + row) * width;
        for row in 0..reach {
            // SAFETY: no task is running.
            let out = unsafe { out.row(start + row) };
            if earlier == BLANK {
                out.fill(0.0)
            } else {
                out.copy_from_slice(&past.buffer[kept(earlier, row)..][..width])
            }
        }
        for row in 0..reach {
            // SAFETY: as above.
            past.buffer[kept(place, row)..][..width].copy_from_slice(unsafe { out.row(start + rows + row) });
        }
    }
}

struct Activate<'a> {
    x: Rows<'a>,
    snake: Option<&'a Snake<Cpu>>,
    first: usize,
    blocks: Blocks,
    out: &'a RowsMut<'a>,
    first_out: usize,
}

impl Kernel for Activate<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        for row in self.blocks.get(task) {
            // SAFETY: each task has its own rows.
            let (x, out) = (self.x.row(self.first + row), unsafe { self.out.row(self.first_out + row) });
            let Some(Snake { frequency, gain }) = self.snake else {
                out.copy_from_slice(x);
                continue;
            };
            for (out, channel) in out.chunks_mut(LANES).zip((0..).step_by(LANES)) {
                let (frequency, gain) = (s.load_some(&frequency[channel..]), s.load_some(&gain[channel..]));
                s.store_some(s.snake(s.load_some(&x[channel..]), frequency, gain), out);
            }
        }
    }
}
