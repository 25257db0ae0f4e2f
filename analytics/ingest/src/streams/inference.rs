//! Extra passes over a file or request that determine what single cells leave ambiguous.
//!
//! Each pass runs at most once, when a cell first needs it, so a file without ambiguous cells is read only once.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::tz::Offset;
use tapline_text::{DateOrder, DecimalMark, ParsedTime};

use super::Stream;
use super::column::Type;
use super::decode::{Cells, Decoder};
use super::fold::{FoldResolver, Occurrence};
use super::settings::Format;
use super::value::parse_time_cell;
use crate::archive::MemberVisitor;
use crate::hash_bytes;

/// What the unambiguous cells of a column imply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence<T> {
    Consistent(T),
    Conflicting,
}

impl<T: Copy + PartialEq> Evidence<T> {
    pub fn get_value(self) -> Option<T> {
        if let Self::Consistent(value) = self { Some(value) } else { None }
    }

    fn merge(left: Option<Self>, right: Option<Self>) -> Option<Self> {
        left.into_iter().chain(right).reduce(|left, right| if left == right { left } else { Self::Conflicting })
    }
}

/// The conventions of one member. The vectors have an element for each column.
pub struct Conventions {
    pub separator: Option<u8>,
    decimal_marks: Vec<Option<Evidence<DecimalMark>>>,
    /// The evidence of all columns, which only delimited text shares.
    shared_decimal_mark: Option<Evidence<DecimalMark>>,
    date_orders: Vec<Option<Evidence<DateOrder>>>,
}

impl Conventions {
    pub fn find_decimal_mark(&self, column_index: usize) -> Option<Evidence<DecimalMark>> {
        self.decimal_marks[column_index].or(self.shared_decimal_mark)
    }

    pub fn get_date_order(&self, column_index: usize) -> Option<DateOrder> {
        let merge_all_columns = || self.date_orders.iter().copied().fold(None, Evidence::merge);
        self.date_orders[column_index].or_else(merge_all_columns)?.get_value()
    }
}

/// Reads the input from its start.
type InputReader<'a> = dyn Fn(&mut MemberVisitor<'_>) -> Result<()> + 'a;
/// For each column, the occurrence of each row in a fold, by row number.
type Folds = Vec<HashMap<u64, Occurrence>>;

/// The results for all members of one input.
pub struct Inference<'a> {
    stream: &'a Arc<Stream>,
    read_input: &'a InputReader<'a>,
    conventions: OnceCell<Vec<Conventions>>,
    folds: OnceCell<Vec<Folds>>,
}

impl<'a> Inference<'a> {
    pub fn new(stream: &'a Arc<Stream>, read_input: &'a InputReader<'a>) -> Self {
        Self { stream, read_input, conventions: OnceCell::new(), folds: OnceCell::new() }
    }

    /// Returns the state of each member after `add_row` has seen its rows, with the decoder that read it.
    fn scan_members<S>(
        &self,
        create_state: impl Fn() -> S,
        add_row: impl Fn(&mut S, usize, &Cells),
    ) -> Vec<(S, Decoder)> {
        let mut states = Vec::new();
        // The main pass encounters the same error, and reports it.
        let _ = (self.read_input)(&mut |name, input| {
            let (mut decoder, mut state) = (Decoder::new(self.stream.clone()).with_file_name(name), create_state());
            let result = decoder.read_to_end(input, false, None, &mut |row| {
                row.cells.into_iter().for_each(|cells| add_row(&mut state, states.len(), cells));
                Ok(())
            });
            states.push((state, decoder));
            result.map(drop)
        });
        states
    }

    fn infer_conventions(&self) -> Vec<Conventions> {
        let columns = &self.stream.columns;
        let create_state = || (vec![None; columns.len()], vec![None; columns.len()]);
        let states = self.scan_members(create_state, |(decimal_marks, date_orders), _, cells| {
            for (index, column) in columns.iter().enumerate() {
                let text = cells.get(index).unwrap_or_default();
                if matches!(column.value_type, Type::Integer | Type::Number) && !column.has_decimal_point {
                    let evidence = DecimalMark::detect(text).map(Evidence::Consistent);
                    decimal_marks[index] = Evidence::merge(decimal_marks[index], evidence);
                } else if column.value_type == Type::Time && column.format.is_none() {
                    let evidence = DateOrder::detect(text).map(Evidence::Consistent);
                    date_orders[index] = Evidence::merge(date_orders[index], evidence);
                }
            }
        });
        let conventions = states.into_iter().map(|((decimal_marks, date_orders), decoder)| {
            let shared_marks =
                decimal_marks.iter().copied().filter(|_| decoder.get_format() == Some(Format::Delimited));
            let shared_decimal_mark = shared_marks.fold(None, Evidence::merge);
            Conventions { separator: decoder.get_separator(), decimal_marks, shared_decimal_mark, date_orders }
        });
        conventions.collect()
    }

    fn resolve_folds(&self) -> Vec<Folds> {
        let stream = &**self.stream;
        let create_state = || stream.columns.iter().map(|_| FoldResolver::default()).collect::<Vec<_>>();
        let states = self.scan_members(create_state, |resolvers, member_index, cells| {
            for (index, column) in
                stream.columns.iter().enumerate().filter(|(_, column)| column.value_type == Type::Time)
            {
                let get_date_order = || self.get_conventions(member_index)?.get_date_order(index);
                let parsed =
                    parse_time_cell(cells.get(index).unwrap_or_default(), column.format.as_deref(), get_date_order);
                let Ok(ParsedTime::Local(local)) = parsed else { continue };
                let local_time = Offset::UTC.to_timestamp(local).unwrap_or_default().as_microsecond();
                if matches!(stream.zone.to_ambiguous_timestamp(local).offset(), jiff::tz::AmbiguousOffset::Fold { .. })
                {
                    let key = stream.key_index.and_then(|key_index| cells.get(key_index)).unwrap_or_default();
                    resolvers[index].add_fold_row(cells.row_number, local_time, hash_bytes(key.as_bytes()));
                } else {
                    resolvers[index].add_unambiguous_row(local_time);
                }
            }
        });
        states.into_iter().map(|(resolvers, _)| resolvers.into_iter().map(FoldResolver::resolve).collect()).collect()
    }

    fn get_conventions(&self, member_index: usize) -> Option<&Conventions> {
        self.conventions.get_or_init(|| self.infer_conventions()).get(member_index)
    }
}

/// The results for one member.
#[derive(Clone, Copy)]
pub struct MemberInference<'a> {
    pub inference: &'a Inference<'a>,
    pub member_index: usize,
}

impl<'a> MemberInference<'a> {
    pub fn get_conventions(self) -> Option<&'a Conventions> {
        self.inference.get_conventions(self.member_index)
    }

    pub fn find_occurrence(self, column_index: usize, row_number: u64) -> Option<Occurrence> {
        let folds = self.inference.folds.get_or_init(|| self.inference.resolve_folds());
        folds.get(self.member_index)?[column_index].get(&row_number).copied()
    }
}
