//! Window attention: a tile's image tokens go through the tower window by window, so that each window is a run of rows.

use ingle_media::Size;

/// The tokens of each window over a grid, by their indices in reading order.
pub struct Windows(Vec<Vec<usize>>);

impl Windows {
    /// Cuts a `grid` of tokens into squares with this `side`. Those at its right and bottom edges may be smaller.
    pub fn new(grid: Size, side: usize) -> Self {
        let across = grid.width.div_ceil(side);
        let mut windows = vec![Vec::new(); across * grid.height.div_ceil(side)];
        for token in 0..grid.area() {
            windows[token / grid.width / side * across + token % grid.width / side].push(token);
        }
        Self(windows)
    }

    /// How many tokens each window has.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(Vec::len)
    }

    /// Puts `items`, which has an equal part for each token, from reading order into the windows' order.
    pub fn gather<T: Clone>(&self, items: &[T]) -> Vec<T> {
        let width = items.len() / self.lengths().sum::<usize>();
        self.0.iter().flatten().flat_map(|token| &items[token * width..][..width]).cloned().collect()
    }

    /// Undoes [`Windows::gather`].
    pub fn scatter(&self, gathered: &[f32]) -> Vec<f32> {
        let width = gathered.len() / self.lengths().sum::<usize>();
        let mut items = vec![0.0; gathered.len()];
        for (token, part) in self.0.iter().flatten().zip(gathered.chunks(width)) {
            items[token * width..][..width].copy_from_slice(part);
        }
        items
    }
}
