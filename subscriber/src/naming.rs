//! Which attribute of a session becomes a record's `subscriber`.

use std::str::FromStr;

use compact_str::{CompactString, format_compact};

use crate::identity::{Attribute, Attributes, Identity, strip_realm};

/// The attributes that `--subscriber-id` can list.
const NAMED_ATTRIBUTES: [(&str, Attribute); 9] = [
    ("user-name", Attribute::UserName),
    ("calling-station-id", Attribute::CallingStationId),
    ("nas-port-id", Attribute::NasPortId),
    ("circuit-id", Attribute::CircuitId),
    ("remote-id", Attribute::RemoteId),
    ("mac", Attribute::Mac),
    ("imsi", Attribute::Imsi),
    ("msisdn", Attribute::Msisdn),
    ("class", Attribute::Class),
];

impl FromStr for Attribute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        let attribute = NAMED_ATTRIBUTES.iter().find(|(known, _)| *known == name).map(|&(_, attribute)| attribute);
        attribute.ok_or_else(|| format!("expected one of {}", NAMED_ATTRIBUTES.map(|(name, _)| name).join(", ")))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Naming {
    /// Tried in order, before the default: the IMSI, the user name, then the line's identity.
    pub attributes: Vec<Attribute>,
    pub is_lowercase: bool,
    pub strips_realm: bool,
}

impl Naming {
    /// Whether a parser must extract `attribute`, if sessions have it only for naming.
    pub(crate) fn uses(&self, attribute: Attribute) -> bool {
        self.attributes.contains(&attribute)
    }

    /// Whether the attributes of `identity` need no derived name.
    #[inline]
    pub(crate) fn is_named(&self, identity: &Identity) -> bool {
        let is_default = self.attributes.is_empty() && !self.is_lowercase && !self.strips_realm;
        is_default && identity[Attribute::Name].is_none() && identity.has_name()
    }

    /// Returns the value of [`Attribute::Name`]: the subscriber's name, unless [`Attributes::subscriber`] finds it
    /// without. So the usual name is stored once.
    pub(crate) fn derive_name(&self, attributes: &Attributes) -> CompactString {
        let get = |attribute| Some(attributes.get(attribute)).filter(|value| !value.is_empty());
        let default = get(Attribute::Imsi).or(get(Attribute::UserName));
        let listed = self.attributes.iter().find_map(|&attribute| Some((attribute, get(attribute)?)));
        let mut name: CompactString = match listed.or(default.map(|name| (Attribute::UserName, name))) {
            Some((Attribute::UserName, name)) if self.strips_realm => strip_realm(name).into(),
            Some((_, name)) if Some(name) == default && !self.is_lowercase => return CompactString::default(),
            Some((_, name)) => name.into(),
            None => format_line_identity(attributes),
        };
        if self.is_lowercase {
            name = name.to_lowercase();
        }
        if Some(name.as_str()) == default { CompactString::default() } else { name }
    }
}

fn format_line_identity(attributes: &Attributes) -> CompactString {
    match [Attribute::RemoteId, Attribute::CircuitId].map(|attribute| attributes.get(attribute)) {
        ["", ""] => {
            let others = [Attribute::Mac, Attribute::CallingStationId, Attribute::Msisdn, Attribute::NasPortId];
            others
                .into_iter()
                .map(|attribute| attributes.get(attribute))
                .find(|value| !value.is_empty())
                .unwrap_or_default()
                .into()
        }
        [only, ""] | ["", only] => only.into(),
        [remote_id, circuit_id] => format_compact!("{remote_id}/{circuit_id}"),
    }
}
