//! SQL functions on IP addresses, which tables hold as text. A value that is not an address gives null.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use tapline_text::{get_network_range, parse_address, parse_address_range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Normalize,
    SortKey,
    Version,
    Network,
    InNetwork,
}

impl Operation {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Normalize => "ip",
            Self::SortKey => "ip_key",
            Self::Version => "ip_family",
            Self::Network => "ip_network",
            Self::InNetwork => "ip_in_network",
        }
    }

    pub fn create_function(self) -> ScalarUDF {
        let arguments = match self {
            Self::Normalize | Self::SortKey | Self::Version => vec![DataType::Utf8View],
            Self::Network => vec![DataType::Utf8View, DataType::Int64, DataType::Int64],
            Self::InNetwork => vec![DataType::Utf8View; 2],
        };
        let signature = Signature::exact(arguments, Volatility::Immutable);
        AddressFunction { operation: self, signature }.into()
    }
}

pub fn list_address_functions() -> [ScalarUDF; 5] {
    use Operation::*;
    [Normalize, SortKey, Version, Network, InNetwork].map(Operation::create_function)
}

/// Bytes that compare as the addresses do: IPv4 before IPv6.
pub fn encode_sort_key(address: IpAddr) -> [u8; 17] {
    let (mut key, octets) = match address {
        IpAddr::V4(address) => ([4; 17], address.to_ipv6_mapped().octets()),
        IpAddr::V6(address) => ([6; 17], address.octets()),
    };
    key[1..].copy_from_slice(&octets);
    key
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AddressFunction {
    operation: Operation,
    signature: Signature,
}

/// Parses each value of a text column. Equal values are often adjacent, and are then parsed once.
fn parse_column<T: Clone>(column: &dyn Array, parse: fn(&str) -> Option<T>) -> Result<Vec<Option<T>>> {
    let (column, mut previous) = (cast(column, &DataType::Utf8View)?, (None, None));
    let parse_value = |text| {
        if previous.0 != text {
            previous = (text, text.and_then(parse));
        }
        previous.1.clone()
    };
    Ok(column.as_string_view().iter().map(parse_value).collect())
}

type Networks = Arc<[RangeInclusive<IpAddr>]>;

/// Each value is a list with commas. A constant with an invalid item is an error, since it would silently match nothing.
fn parse_networks(networks: &ColumnarValue, row_count: usize) -> Result<Vec<Option<Networks>>> {
    if let ColumnarValue::Scalar(value) = networks
        && let Some(Some(text)) = value.try_as_str()
    {
        let describe = |item| exec_datafusion_err!("{item:?} is not a network: write ADDRESS/LENGTH or FIRST-LAST");
        let items = text.split(',').map(|item| parse_address_range(item).ok_or_else(|| describe(item)));
        return Ok(vec![Some(items.collect::<Result<_>>()?); row_count]);
    }
    let parse_list = |text: &str| {
        Some(text.split(',').filter_map(parse_address_range).collect()).filter(|list: &Networks| !list.is_empty())
    };
    parse_column(&networks.to_array(row_count)?, parse_list)
}

fn format_networks(addresses: Vec<Option<IpAddr>>, lengths: &[ColumnarValue]) -> Result<StringArray> {
    let lengths = [lengths[0].to_array(addresses.len())?, lengths[1].to_array(addresses.len())?];
    let format_network = |(row, address): (usize, Option<IpAddr>)| {
        let lengths = lengths[usize::from(address?.is_ipv6())].as_primitive::<Int64Type>();
        let (address, length) = (address?, lengths.is_valid(row).then(|| lengths.value(row))?);
        let range = u32::try_from(length).ok().and_then(|length| get_network_range(address, length));
        let error = || exec_datafusion_err!("{length} is not a prefix length for the address {address}");
        Some(range.map(|range| format!("{}/{length}", range.start())).ok_or_else(error))
    };
    addresses.into_iter().enumerate().map(|row| format_network(row).transpose()).collect()
}

impl ScalarUDFImpl for AddressFunction {
    fn name(&self) -> &str {
        self.operation.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.operation {
            Operation::Normalize | Operation::Network => DataType::Utf8,
            Operation::SortKey => DataType::Binary,
            Operation::Version => DataType::Int32,
            Operation::InNetwork => DataType::Boolean,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let row_count = if is_constant { 1 } else { call.number_rows };
        let addresses = parse_column(&call.args[0].to_array(row_count)?, parse_address)?;
        let rows = addresses.iter().copied();
        let result: ArrayRef = match self.operation {
            Operation::Normalize => Arc::new(rows.map(|address| Some(address?.to_string())).collect::<StringArray>()),
            Operation::SortKey => Arc::new(rows.map(|address| address.map(encode_sort_key)).collect::<BinaryArray>()),
            Operation::Version => {
                Arc::new(rows.map(|address| Some(if address?.is_ipv4() { 4 } else { 6 })).collect::<Int32Array>())
            }
            Operation::Network => Arc::new(format_networks(addresses, &call.args[1..])?),
            Operation::InNetwork => {
                let rows = rows.zip(parse_networks(&call.args[1], row_count)?);
                let contains = |address, networks: Networks| networks.iter().any(|network| network.contains(&address));
                Arc::new(rows.map(|(address, networks)| Some(contains(address?, networks?))).collect::<BooleanArray>())
            }
        };
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}
