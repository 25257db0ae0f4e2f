//! Arrays of named counters, indexed by an enum.

use std::fmt::{self, Debug};
use std::iter::Sum;
use std::ops::{AddAssign, Index, IndexMut, Sub};

/// An enum that indexes a [`CounterArray`]. Declare one with [`counter_enum!`](crate::counter_enum).
pub trait CounterKey: Copy + 'static {
    /// `[u64; N]`, where `N` is the number of variants.
    type Values: Copy + Eq + AsRef<[u64]> + AsMut<[u64]>;
    const ZEROS: Self::Values;
    /// Every variant, in order of declaration.
    const ALL: &'static [Self];

    /// The name in reports and metrics.
    fn name(self) -> &'static str;

    /// The index in [`Self::ALL`].
    fn index(self) -> usize;
}

/// Declares an enum that implements [`CounterKey`], with inherent `ALL` and `name`.
///
/// It derives `Clone`, `Copy`, `Debug`, `Hash`, equality and ordering; other attributes are passed through.
///
/// ```
/// tapline_net::counter_enum! {
///     /// Why a message was rejected.
///     pub enum RejectCause {
///         Malformed = "malformed",
///         TooLong = "too_long",
///     }
/// }
///
/// let mut counts = tapline_net::CounterArray::<RejectCause>::default();
/// counts[RejectCause::TooLong] += 2;
/// let named: Vec<_> = counts.iter().map(|(cause, count)| (cause.name(), count)).collect();
/// assert_eq!(named, [("malformed", 0), ("too_long", 2)]);
/// ```
#[macro_export]
macro_rules! counter_enum {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $type:ident { $($(#[$variant_attribute:meta])* $variant:ident = $name:literal),+ $(,)? }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$attribute])*
        $visibility enum $type { $($(#[$variant_attribute])* $variant,)+ }

        impl $type {
            /// Every variant, in order of declaration.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)+];

            /// The name in reports and metrics.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }

        impl $crate::CounterKey for $type {
            type Values = [u64; $type::ALL.len()];
            const ZEROS: Self::Values = [0; $type::ALL.len()];
            const ALL: &'static [Self] = $type::ALL;

            fn name(self) -> &'static str {
                $type::name(self)
            }

            #[inline]
            fn index(self) -> usize {
                self as usize
            }
        }
    };
}

/// One count for each variant of `K`.
#[derive(Clone, Copy)]
pub struct CounterArray<K: CounterKey>(K::Values);

impl<K: CounterKey> CounterArray<K> {
    pub fn from_fn(mut get_count: impl FnMut(K) -> u64) -> Self {
        let mut counts = Self::default();
        K::ALL.iter().for_each(|&key| counts[key] = get_count(key));
        counts
    }

    /// Yields every key with its count, in order of declaration.
    pub fn iter(&self) -> impl Iterator<Item = (K, u64)> + use<K> {
        let counts = *self;
        K::ALL.iter().map(move |&key| (key, counts[key]))
    }

    pub fn total(&self) -> u64 {
        self.0.as_ref().iter().sum()
    }
}

impl<K: CounterKey> Default for CounterArray<K> {
    fn default() -> Self {
        Self(K::ZEROS)
    }
}

impl<K: CounterKey> PartialEq for CounterArray<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K: CounterKey> Eq for CounterArray<K> {}

impl<K: CounterKey> Debug for CounterArray<K> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter().map(|(key, count)| (key.name(), count))).finish()
    }
}

impl<K: CounterKey> Index<K> for CounterArray<K> {
    type Output = u64;

    #[inline]
    fn index(&self, key: K) -> &u64 {
        &self.0.as_ref()[key.index()]
    }
}

impl<K: CounterKey> IndexMut<K> for CounterArray<K> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut u64 {
        &mut self.0.as_mut()[key.index()]
    }
}

impl<K: CounterKey> AddAssign for CounterArray<K> {
    fn add_assign(&mut self, other: Self) {
        other.iter().for_each(|(key, count)| self[key] += count);
    }
}

/// The increase since an earlier snapshot, saturating at zero.
impl<K: CounterKey> Sub for CounterArray<K> {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self::from_fn(|key| self[key].saturating_sub(earlier[key]))
    }
}

impl<K: CounterKey> Sum for CounterArray<K> {
    fn sum<I: Iterator<Item = Self>>(arrays: I) -> Self {
        let mut sum = Self::default();
        arrays.for_each(|counts| sum += counts);
        sum
    }
}
