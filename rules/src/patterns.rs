//! Many wildcard patterns, searched at once. `*` stands for any text.

use foldhash::HashMap;

/// Up to this count, testing each pattern is faster than searching the index.
const MAX_LINEAR_PATTERNS: usize = 2;

/// The lengths of the windows that patterns are indexed by. A pattern has the longest that fits one of its literals.
const WINDOW_LENGTHS: [usize; 4] = [8, 4, 2, 1];

/// Of the Bloom filter, which sets two bits for a window: about one window in 1,000 is a false positive.
const FILTER_BITS_PER_PATTERN: usize = 64;

pub(super) struct Pattern {
    text: Box<str>,
    first_star: usize,
    last_star: usize,
    value: u32,
}

impl Pattern {
    /// `None` if `text` has no star.
    pub fn new(text: &str, value: u32) -> Option<Self> {
        let (first_star, last_star) = (text.find('*')?, text.rfind('*')?);
        Some(Self { text: text.to_ascii_lowercase().into(), first_star, last_star, value })
    }

    /// Returns the index in `WINDOW_LENGTHS` of this pattern's windows, or `None` if it consists only of `*`.
    fn get_window_class(&self) -> Option<usize> {
        let max_length = self.text.split('*').map(str::len).max()?;
        WINDOW_LENGTHS.iter().position(|&length| length <= max_length)
    }

    /// Returns the offset and the key of each window of the literals.
    fn get_windows(&self, class: usize) -> impl Iterator<Item = (usize, u64)> {
        let windows = self.text.as_bytes().windows(WINDOW_LENGTHS[class]).enumerate();
        windows.filter(|(_, window)| !window.contains(&b'*')).map(|(offset, window)| (offset, compute_key(window)))
    }

    /// Returns how many bytes at the start and at the end of a text can contain the window at `offset`.
    fn get_extent(&self, offset: usize, length: usize) -> (usize, usize) {
        match offset {
            _ if offset < self.first_star => (offset + length, 0),
            _ if offset > self.last_star => (0, self.text.len() - offset),
            _ => (usize::MAX, 0),
        }
    }

    fn matches(&self, text: &str) -> bool {
        tapline_text::matches_wildcard(&self.text, text)
    }
}

pub(super) struct Patterns {
    patterns: Vec<Pattern>,
    index: Option<Box<Index>>,
}

impl Patterns {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self { index: (patterns.len() > MAX_LINEAR_PATTERNS).then(|| Box::new(Index::new(&patterns))), patterns }
    }

    /// The value of the first pattern that matches the whole of `lower_case`.
    pub fn get(&self, lower_case: &str) -> Option<u32> {
        let mut first = self.patterns.len();
        self.for_each_candidate(lower_case, |index| {
            if index < first && self.patterns[index].matches(lower_case) {
                first = index;
            }
        });
        self.patterns.get(first).map(|pattern| pattern.value)
    }

    /// Calls `on_match` at least once with the value of each pattern that matches the whole of `lower_case`.
    #[inline]
    pub fn for_each_match(&self, lower_case: &str, mut on_match: impl FnMut(u32)) {
        self.for_each_candidate(lower_case, |index| {
            if self.patterns[index].matches(lower_case) {
                on_match(self.patterns[index].value);
            }
        });
    }

    #[inline]
    fn for_each_candidate(&self, text: &str, visit: impl FnMut(usize)) {
        match &self.index {
            None => (0..self.patterns.len()).for_each(visit),
            Some(index) => index.for_each_candidate(text.as_bytes(), visit),
        }
    }
}

/// Finds each pattern by its rarest window: a few consecutive bytes of a literal. The windows of a text are tested
/// independently against a Bloom filter, whereas an Aho-Corasick automaton has a dependent load for every byte.
struct Index {
    filter: Vec<u64>,
    /// The indexes of the patterns, by the key of their window.
    candidates: HashMap<u64, Vec<u32>>,
    /// For each window length, how many bytes at the start and at the end of a text are searched.
    extents: [(usize, usize); WINDOW_LENGTHS.len()],
    /// The patterns that consist only of `*`.
    match_all: Vec<usize>,
}

/// Hashes a window. The upper half of the result is the well mixed one.
#[inline(always)]
fn compute_key(window: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..window.len()].copy_from_slice(window);
    u64::from_le_bytes(word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Maps `key` to an index below `count`.
#[inline(always)]
fn reduce_key(key: u64, count: usize) -> usize {
    (((key >> 32) * count as u64) >> 32) as usize
}

#[inline(always)]
fn get_filter_bits(key: u64) -> u64 {
    1 << (key >> 32 & 63) | 1 << (key >> 38 & 63)
}

impl Index {
    fn new(patterns: &[Pattern]) -> Self {
        let classes: Vec<_> = patterns.iter().map(Pattern::get_window_class).collect();
        // Windows that collide share a count, which only makes the choice less exact.
        let mut use_counts = vec![0u16; 2 * patterns.iter().map(|pattern| pattern.text.len()).sum::<usize>()];
        let counter_count = use_counts.len();
        for (pattern, class) in patterns.iter().zip(&classes) {
            for (_, key) in class.iter().flat_map(|&class| pattern.get_windows(class)) {
                let count = &mut use_counts[reduce_key(key, counter_count)];
                *count = count.saturating_add(1);
            }
        }
        let word_count = (patterns.len() * FILTER_BITS_PER_PATTERN / 64).max(64);
        let mut index = Self {
            filter: vec![0; word_count],
            candidates: HashMap::default(),
            extents: Default::default(),
            match_all: Vec::new(),
        };
        for (pattern_index, (pattern, class)) in patterns.iter().zip(classes).enumerate() {
            let Some(class) = class else {
                index.match_all.push(pattern_index);
                continue;
            };
            let windows = pattern.get_windows(class).map(|(offset, key)| {
                let (head, tail) = pattern.get_extent(offset, WINDOW_LENGTHS[class]);
                (use_counts[reduce_key(key, counter_count)], head.max(tail), key, head, tail)
            });
            let (.., key, head, tail) = windows.min().expect("a literal has the length of its class");
            index.filter[reduce_key(key, word_count)] |= get_filter_bits(key);
            index.candidates.entry(key).or_default().push(pattern_index as u32);
            index.extents[class] = (index.extents[class].0.max(head), index.extents[class].1.max(tail));
        }
        index
    }

    #[inline]
    fn for_each_candidate(&self, text: &[u8], mut visit: impl FnMut(usize)) {
        self.match_all.iter().copied().for_each(&mut visit);
        // Avoids visiting a window's patterns again each time that it occurs in `text`.
        let mut visited_keys = [None; 8];
        let mut visit_key = |key: u64| {
            if let Some(candidates) = self.candidates.get(&key)
                && visited_keys[reduce_key(key, 8)].replace(key) != Some(key)
            {
                candidates.iter().for_each(|&index| visit(index as usize));
            }
        };
        self.search::<{ WINDOW_LENGTHS[0] }>(self.extents[0], text, &mut visit_key);
        self.search::<{ WINDOW_LENGTHS[1] }>(self.extents[1], text, &mut visit_key);
        self.search::<{ WINDOW_LENGTHS[2] }>(self.extents[2], text, &mut visit_key);
        self.search::<{ WINDOW_LENGTHS[3] }>(self.extents[3], text, &mut visit_key);
    }

    #[inline(always)]
    fn search<const LENGTH: usize>(&self, (head, tail): (usize, usize), text: &[u8], visit_key: &mut dyn FnMut(u64)) {
        let mut search_part = |part: &[u8]| {
            for key in part.array_windows::<LENGTH>().map(|window| compute_key(window)) {
                if !self.filter[reduce_key(key, self.filter.len())] & get_filter_bits(key) == 0 {
                    std::hint::cold_path();
                    visit_key(key);
                }
            }
        };
        if head.saturating_add(tail) >= text.len() {
            search_part(text);
        } else {
            search_part(&text[..head]);
            search_part(&text[text.len() - tail..]);
        }
    }
}
