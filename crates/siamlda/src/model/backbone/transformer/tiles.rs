//! Reading a large image in overlapping tiles. Attention's time grows with the square of the
//! patches that it sees at once, and DINOv2 was trained on no more than 37 × 37.

const MOST_PATCHES_UNTILED: usize = 37 * 37;
const LONGEST_SIDE: usize = 32;
/// The least that neighbouring tiles share, in patches. Stored models depend on it.
const OVERLAP: usize = 4;

/// Sizes are rows and columns of patches, and patches are numbered row by row.
pub(super) struct Tiling {
    pub grid: [usize; 2],
    /// For each tile, its patches of the image.
    pub tiles: Vec<Vec<usize>>,
    /// For each patch of the image, the tile in which it is most central, and its number there.
    pub sources: Vec<(usize, usize)>,
}

impl Tiling {
    /// The smallest tile that covers `grid` with the fewest tiles.
    pub(super) fn tile_for(grid: [usize; 2]) -> [usize; 2] {
        if grid[0] * grid[1] <= MOST_PATCHES_UNTILED {
            return grid;
        }
        grid.map(|side| {
            let count = tile_count(side, LONGEST_SIDE);
            (side + OVERLAP * (count - 1)).div_ceil(count)
        })
    }

    /// `None` if such tiles cannot cover the grid.
    pub(super) fn new(grid: [usize; 2], tile: [usize; 2]) -> Option<Self> {
        let tops = origins(grid[0], tile[0])?;
        let lefts = origins(grid[1], tile[1])?;
        let mut tiles = Vec::new();
        for &top in &tops {
            for &left in &lefts {
                let starts = (top..top + tile[0]).map(|row| row * grid[1] + left);
                tiles.push(starts.flat_map(|start| start..start + tile[1]).collect());
            }
        }
        let mut sources = Vec::new();
        for row in 0..grid[0] {
            let down = most_central(&tops, tile[0], row);
            for column in 0..grid[1] {
                let across = most_central(&lefts, tile[1], column);
                let inside = (row - tops[down]) * tile[1] + column - lefts[across];
                sources.push((down * lefts.len() + across, inside));
            }
        }
        Some(Self {
            grid,
            tiles,
            sources,
        })
    }

    /// The whole image's tokens from each tile's. Both are a class token and then the patches, with
    /// `width` channels each. The class token is the tiles' mean.
    pub(super) fn stitch(&self, tiles: &[&[f32]], width: usize) -> Vec<f32> {
        let mut tokens = Vec::with_capacity((1 + self.sources.len()) * width);
        tokens.extend((0..width).map(|channel| {
            let sum: f32 = tiles.iter().map(|tile| tile[channel]).sum();
            sum / tiles.len() as f32
        }));
        for &(tile, patch) in &self.sources {
            tokens.extend_from_slice(&tiles[tile][(1 + patch) * width..][..width]);
        }
        tokens
    }
}

fn tile_count(side: usize, tile: usize) -> usize {
    if side <= tile {
        1
    } else {
        (side - OVERLAP).div_ceil(tile - OVERLAP)
    }
}

/// Where the tiles start along one side, evenly spread.
fn origins(side: usize, tile: usize) -> Option<Vec<usize>> {
    if tile == 0 || tile != side && !(2 * OVERLAP..side).contains(&tile) {
        return None;
    }
    let gaps = tile_count(side, tile) - 1;
    Some(
        (0..=gaps)
            .map(|nth| nth * (side - tile) / gaps.max(1))
            .collect(),
    )
}

/// The first of the tiles whose centre is nearest to `position`.
fn most_central(origins: &[usize], tile: usize, position: usize) -> usize {
    let distance = |&nth: &usize| (2 * origins[nth] + tile).abs_diff(2 * position + 1);
    (0..origins.len()).min_by_key(distance).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_patch_comes_from_itself_and_away_from_any_cut() {
        for grid in (1..=150).map(|rows| [rows, 41]) {
            let tile = Tiling::tile_for(grid);
            assert!(tile == grid && grid[0] <= 33 || tile[0] <= 32 && tile[1] == 23);
            let tiling = Tiling::new(grid, tile).unwrap();
            assert_eq!(tiling.sources.len(), grid[0] * grid[1]);
            for (patch, &(source, inside)) in tiling.sources.iter().enumerate() {
                assert_eq!(tiling.tiles[source][inside], patch);
                let margin = |at: usize, side: usize| at.min(side - 1 - at).min(OVERLAP / 2);
                assert_eq!(
                    margin(inside / tile[1], tile[0]),
                    margin(patch / grid[1], grid[0])
                );
                assert_eq!(
                    margin(inside % tile[1], tile[1]),
                    margin(patch % grid[1], grid[1])
                );
            }
        }
    }
}
