//! The operator's database of address ranges, which fills `remote_asn`, `remote_network` and `remote_country`.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;

use foldhash::HashMap;
use tapline_record::Record;
use tapline_text::{TextError, decode_text};

/// What a database says about a range.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NetworkInfo {
    asn: Option<NonZeroU32>,
    name: Option<Box<str>>,
    country: Option<Box<str>>,
}

impl NetworkInfo {
    /// Omits the values that stand for "unknown": ASN 0 with its name, and a country that is not a two-letter code.
    pub fn new(asn: Option<u32>, name: Option<&str>, country: Option<&str>) -> Self {
        let asn = asn.and_then(NonZeroU32::new);
        let is_code = |code: &&str| code.len() == 2 && code.bytes().all(|byte| byte.is_ascii_alphabetic());
        Self {
            asn,
            name: name.filter(|name| asn.is_some() && !name.is_empty()).map(Box::from),
            country: country.filter(is_code).map(|code| code.to_ascii_uppercase().into()),
        }
    }
}

/// Parses `64500` or `AS64500`, in any letter case. A spreadsheet may append `.0`.
pub fn parse_asn(text: &str) -> Option<u32> {
    let has_prefix = text.get(..2).is_some_and(|prefix| prefix.eq_ignore_ascii_case("AS"));
    let digits = if has_prefix { text[2..].trim_start() } else { text };
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
}

/// The bounds of a range are inclusive, and its label is an index into the list of [`NetworkInfo`].
#[derive(Clone, Copy)]
struct AddressRange<T> {
    first: T,
    last: T,
    label: u32,
}

/// Collects the ranges of an [`AsnDatabase`].
#[derive(Default)]
pub struct AsnDatabaseBuilder {
    v4: Vec<AddressRange<u32>>,
    v6: Vec<AddressRange<u128>>,
    labels: HashMap<NetworkInfo, u32>,
}

impl AsnDatabaseBuilder {
    /// Returns the label of `info` for [`Self::add_range`], or `None` if it has no value.
    pub fn add_info(&mut self, info: NetworkInfo) -> Option<u32> {
        let next_label = self.labels.len() as u32;
        (info != NetworkInfo::default()).then(|| *self.labels.entry(info).or_insert(next_label))
    }

    /// Returns false, and adds nothing, unless `first` and `last` are in order and of one IP version.
    pub fn add_range(&mut self, first: IpAddr, last: IpAddr, label: u32) -> bool {
        match (first, last) {
            _ if first > last => return false,
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                self.v4.push(AddressRange { first: first.into(), last: last.into(), label })
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                self.v6.push(AddressRange { first: first.into(), last: last.into(), label })
            }
            _ => return false,
        }
        true
    }

    /// Returns `None` if there is no range.
    pub fn build(self) -> Option<AsnDatabase> {
        let mut infos = vec![NetworkInfo::default(); self.labels.len()];
        self.labels.into_iter().for_each(|(info, label)| infos[label as usize] = info);
        let has_ranges = !self.v4.is_empty() || !self.v6.is_empty();
        has_ranges.then(|| AsnDatabase { v4: Ranges::new(self.v4), v6: Ranges::new(self.v6), infos })
    }
}

pub struct AsnDatabase {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
    infos: Vec<NetworkInfo>,
}

impl AsnDatabase {
    /// Parses iptoasn.com's rows: first address, last address, ASN, country and name, separated by tabs. An IPv4
    /// address may be one integer, and one header row may precede the others.
    pub fn parse_tsv(bytes: &[u8]) -> Result<Self, TextError> {
        let parse_address =
            |cell: &str| cell.parse().ok().or_else(|| Some(IpAddr::V4(Ipv4Addr::from_bits(cell.parse().ok()?))));
        let (text, mut builder) = (decode_text(bytes)?, AsnDatabaseBuilder::default());
        let rows = text.lines().enumerate().filter(|(_, row)| !row.trim().is_empty() && !row.starts_with('#'));
        for (row_index, (line_index, row)) in rows.enumerate() {
            let mut cells = row.split('\t').map(str::trim);
            let mut add_row = || {
                let (first, last) = (parse_address(cells.next()?)?, parse_address(cells.next()?)?);
                let (asn, country, name) = (parse_asn(cells.next()?)?, cells.next()?, cells.next());
                let label = builder.add_info(NetworkInfo::new(Some(asn), name, Some(country)));
                label.is_none_or(|label| builder.add_range(first, last, label)).then_some(())
            };
            let is_header = row_index == 0 && !row.contains(|character: char| character.is_ascii_digit());
            if add_row().is_none() && !is_header {
                let message =
                    "expected a first address, a last address, an ASN, a country and a name, separated by tabs";
                return Err(TextError { line: line_index + 1, message: message.into() });
            }
        }
        builder.build().ok_or_else(|| TextError { line: 1, message: "no row has an ASN or a country".into() })
    }

    /// Sets those of the record's `remote_` fields that have no value yet.
    #[inline]
    pub(super) fn fill_record<'a>(&'a self, record: &mut Record<'a>, address: IpAddr) {
        let label = match address {
            IpAddr::V4(address) => self.v4.get(address.into()),
            IpAddr::V6(address) => self.v6.get(address.into()),
        };
        let Some(info) = label.map(|label| &self.infos[label as usize]) else { return };
        if record.remote_asn.is_none() {
            (record.remote_asn, record.remote_network) = (info.asn.map(|asn| asn.get().into()), info.name.as_deref());
        }
        record.remote_country = record.remote_country.or(info.country.as_deref());
    }
}

/// Disjoint ranges in ascending order. The first addresses are apart, so that a search touches fewer cache lines.
struct Ranges<T> {
    firsts: Vec<T>,
    lasts_and_labels: Vec<(T, u32)>,
}

impl<T: Copy + Ord> Ranges<T> {
    /// Where ranges overlap, the one that starts later ends the other.
    fn new(mut ranges: Vec<AddressRange<T>>) -> Self {
        ranges.sort_by_key(|range| range.first);
        let (firsts, lasts_and_labels) =
            ranges.into_iter().map(|range| (range.first, (range.last, range.label))).unzip();
        Self { firsts, lasts_and_labels }
    }

    #[inline]
    fn get(&self, address: T) -> Option<u32> {
        let (last, label) =
            self.lasts_and_labels[self.firsts.partition_point(|&first| first <= address).checked_sub(1)?];
        (address <= last).then_some(label)
    }
}
