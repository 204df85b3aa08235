//! M-RoPE's positions. Text and sound move all three axes on by one. A picture spreads over rows and columns, and
//! what follows starts after its longer side, so from then on positions lag behind places in the cache.

use antiphon_actors::thinker::PlacedItem;
use antiphon_kernels::Position;

use super::picture::Picture;

/// Each picture's first place in a sequence, and its rows and columns there.
pub struct Positions(Vec<(usize, usize, usize)>);

impl Positions {
    pub fn new(media: &[PlacedItem]) -> Self {
        let picture = |placed: &PlacedItem| {
            let grid = placed.item.payload.get::<Picture>()?.grid;
            Some((placed.start, grid.rows / grid.merge, grid.columns / grid.merge))
        };
        Self(media.iter().filter_map(picture).collect())
    }

    pub fn at(&self, place: usize) -> Position {
        let mut lag = 0;
        for &(start, rows, columns) in self.0.iter().take_while(|picture| picture.0 <= place) {
            let (first, within) = (start - lag, place - start);
            if within < rows * columns {
                return [first, first + within / columns, first + within % columns].map(|axis| axis as u32);
            }
            lag += rows * columns - rows.max(columns);
        }
        [(place - lag) as u32; 3]
    }
}
