//! A map from numbers or addresses to the ranges that contain them, in a time that does not grow with the range count.

/// A directory slot with more boundaries than this gets a directory of its own.
const MAX_SCANNED_BOUNDARIES: usize = 4;

/// The number line, split at the bounds of all ranges into segments that have one value each.
pub(super) struct RangeMap<T> {
    /// The first number of each segment but the lowest, in ascending order.
    boundaries: Vec<u128>,
    root: Slot,
    values: Vec<Option<T>>,
}

impl<T: Clone> RangeMap<T> {
    /// `ranges` have inclusive bounds and a label. `build` is called with labels that cover the same segments, in the
    /// order of `ranges`, and with the value of the wider ranges that cover those segments too.
    ///
    /// A segment tree assigns each range to a logarithmic number of calls, however the ranges overlap.
    pub fn new(ranges: &[(u128, u128, u32)], mut build: impl FnMut(&[u32], Option<&T>) -> T) -> Self {
        let bounds = ranges.iter().flat_map(|&(first, last, _)| [Some(first), last.checked_add(1)]);
        let mut boundaries: Vec<u128> = bounds.flatten().collect();
        boundaries.sort_unstable();
        boundaries.dedup();
        let root = Slot::new(&boundaries, 0);

        let segment_count = boundaries.len() + 1;
        let mut labels = vec![Vec::new(); 2 * segment_count];
        for &(first, last, label) in ranges {
            let find_leaf = |number| segment_count + root.find_segment(&boundaries, number);
            let (mut start, mut end) = (find_leaf(first), find_leaf(last) + 1);
            while start < end {
                if start % 2 == 1 {
                    labels[start].push(label);
                }
                if end % 2 == 1 {
                    labels[end - 1].push(label);
                }
                (start, end) = (start.div_ceil(2), end / 2);
            }
        }
        let mut values: Vec<Option<T>> = vec![None; labels.len()];
        for (index, labels) in labels.iter().enumerate() {
            let parent = values[index / 2].as_ref();
            values[index] = if labels.is_empty() { parent.cloned() } else { Some(build(labels, parent)) };
        }
        Self { boundaries, root, values: values.split_off(segment_count) }
    }

    #[inline]
    pub fn get(&self, number: u128) -> Option<&T> {
        self.values[self.root.find_segment(&self.boundaries, number)].as_ref()
    }
}

/// A node of a radix tree over the boundaries. A binary search of 10,000 boundaries takes several times as long.
enum Slot {
    /// The indexes of the boundaries in this slot.
    Leaf {
        start: u32,
        end: u32,
    },
    Directory(Box<Directory>),
}

/// Slot `index` covers the numbers from `base + (index << shift)`. The first and last slots also cover those outside.
struct Directory {
    base: u128,
    shift: u32,
    slots: Vec<Slot>,
}

impl Directory {
    #[inline]
    fn compute_index(&self, number: u128, slot_count: usize) -> usize {
        (number.saturating_sub(self.base) >> self.shift).min(slot_count as u128 - 1) as usize
    }
}

impl Slot {
    /// `start` is the index of the first of `boundaries` in the complete list.
    fn new(mut boundaries: &[u128], mut start: usize) -> Self {
        if boundaries.len() <= MAX_SCANNED_BOUNDARIES {
            return Self::Leaf { start: start as u32, end: (start + boundaries.len()) as u32 };
        }
        let (base, slot_count) = (boundaries[0], boundaries.len().next_power_of_two());
        let shift = ((boundaries[boundaries.len() - 1] - base).ilog2() + 1).saturating_sub(slot_count.ilog2());
        let mut directory = Directory { base, shift, slots: Vec::with_capacity(slot_count) };
        for index in 0..slot_count {
            let is_inside = |number: &&u128| directory.compute_index(**number, slot_count) == index;
            let inside;
            (inside, boundaries) = boundaries.split_at(boundaries.iter().take_while(is_inside).count());
            directory.slots.push(Self::new(inside, start));
            start += inside.len();
        }
        Self::Directory(Box::new(directory))
    }

    /// Returns the count of the boundaries that are at most `number`.
    #[inline]
    fn find_segment(&self, boundaries: &[u128], number: u128) -> usize {
        let mut slot = self;
        loop {
            match slot {
                Self::Directory(directory) => {
                    slot = &directory.slots[directory.compute_index(number, directory.slots.len())];
                }
                &Self::Leaf { start, end } => {
                    let inside = &boundaries[start as usize..end as usize];
                    return start as usize + inside.iter().filter(|&&boundary| boundary <= number).count();
                }
            }
        }
    }
}
