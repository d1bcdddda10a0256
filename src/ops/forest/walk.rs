//! Takes many rows down many trees side by side.

use super::keys::Word;
use super::tables::Node;

/// Walks that go on side by side, so that none waits for memory or for a branch.
pub const WALKS: usize = 256;
/// Those of them that are in registers together.
const GROUP: usize = 4;
/// The levels after which the walks that have ended are dropped.
pub const LEVELS: usize = 4;
/// The most keys of the rows that walk together, unless one row has more.
pub const KEYS: usize = u32::MAX as usize / WALKS;

/// The index of a node, and a tag: where the keys of the row start, times [`WALKS`], plus the walk's number.
type Walk = [u32; 2];

/// Fills `keys` with those of column 0 and of `columns`, for each row of `x`.
pub fn read<'a, W: Word>(x: impl Iterator<Item = &'a [W]>, columns: &[[u32; 2]], keys: &mut [W]) {
    for (x, keys) in x.zip(keys.chunks_exact_mut(columns.len() + 1)) {
        keys[0] = W::NAN;
        for (key, &[feature, is_negated]) in keys[1..].iter_mut().zip(columns) {
            *key = x[feature as usize].negated_if(is_negated & 1 == 1);
        }
    }
    keys.iter_mut().for_each(|bits| *bits = bits.key());
}

/// Notes the leaf that each of some rows has `found` in each tree, row after row.
pub fn find<W: Word>(
    nodes: &[[W; 3]],
    trees: &[[u32; 2]],
    (keys, rows): (&[W], usize),
    found: &mut [u32; WALKS],
) {
    let (mut walks, columns) = ([[0; 2]; WALKS], keys.len() / rows);
    let mut free = walks.iter_mut();
    for row in 0..rows {
        let first = (row * columns * WALKS + row * trees.len()) as u32;
        for ((&[root, _], walk), tag) in trees.iter().zip(&mut free).zip(first..) {
            *walk = [root, tag];
        }
    }
    let descend = if rows == 1 { descend::<W, true> } else { descend::<W, false> };
    descend(nodes, keys, &mut walks, rows * trees.len(), found);
}

/// Takes `count` walks down a few levels at a time. Between those, the walks that go on are moved
/// together. Neither needs a branch.
#[inline(never)]
fn descend<W: Word, const ONE_ROW: bool>(
    nodes: &[[W; 3]],
    keys: &[W],
    walks: &mut [Walk; WALKS],
    mut count: usize,
    found: &mut [u32; WALKS],
) {
    let next = |node: Node, tag: u32| {
        let row = if ONE_ROW { 0 } else { tag as usize / WALKS };
        node.child as u32 + u32::from(keys[row + node.column].into() > node.threshold)
    };
    let mut goes_on = [false; WALKS];
    while count > 0 {
        let (whole, any) = (count.next_multiple_of(GROUP), walks[0]);
        walks[count..whole].fill(any);
        for group in walks[..whole].as_chunks_mut::<GROUP>().0 {
            let mut own = *group;
            for _ in 1..LEVELS {
                for [at, tag] in &mut own {
                    *at = next(Node::of(nodes[*at as usize]), *tag);
                }
            }
            *group = own;
        }
        for ([at, tag], goes_on) in walks[..count].iter_mut().zip(&mut goes_on) {
            let node = Node::of(nodes[*at as usize]);
            found[*tag as usize % WALKS] = node.threshold as u32;
            (*goes_on, *at) = (!node.is_leaf(), next(node, *tag));
        }
        let mut kept = 0;
        for (index, &goes_on) in goes_on[..count].iter().enumerate() {
            walks[kept % WALKS] = walks[index];
            kept += usize::from(goes_on);
        }
        count = kept;
    }
}
