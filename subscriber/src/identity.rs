//! The text attributes of a session: who the subscriber is, and where.

use std::ops::{Index, IndexMut};

use compact_str::CompactString;

/// A text attribute of a session. The discriminant identifies it in stored sessions, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    SessionId,
    UserName,
    Imsi,
    Msisdn,
    Imei,
    Cell,
    /// Links several sessions of one subscriber (RFC 2866 section 5.11).
    MultiSessionId,
    /// The subscriber's name, where it is neither the IMSI nor the user name. The session table derives it.
    Name,
    /// In the form `aa:bb:cc:dd:ee:ff`.
    Mac,
    CircuitId,
    RemoteId,
    NasPortId,
    CallingStationId,
    Class,
    /// The sets by which a node can end many sessions at once, in the source's own encoding.
    ConnectionSets,
}

pub(crate) const ATTRIBUTE_COUNT: usize = Attribute::ConnectionSets as usize + 1;

/// The first of these that has a value is a record's `subscriber`.
pub(crate) const NAME_ATTRIBUTES: [Attribute; 3] = [Attribute::Name, Attribute::Imsi, Attribute::UserName];

/// A longer value is ignored. The longest RADIUS attribute has 1,012 bytes once each of its bytes is escaped.
pub(crate) const MAX_ATTRIBUTE_BYTES: usize = 1024;

/// The attributes that one message carries. `None` means unchanged, and empty text means no longer known.
#[derive(Clone, Debug, Default, Eq)]
pub struct Identity {
    values: [Option<CompactString>; ATTRIBUTE_COUNT],
    /// One bit for each attribute that may have a value, so that the others need not be read.
    mask: u16,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

/// Yields the index of each bit that is set in `mask`, from the lowest.
#[inline]
pub(crate) fn iterate_bits(mut mask: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(index as usize)
    })
}

impl Identity {
    #[must_use]
    pub fn with(mut self, attribute: Attribute, value: Option<impl Into<CompactString>>) -> Self {
        self[attribute] = value.map(Into::into);
        self
    }

    /// Yields each value with the index of its attribute, in order.
    #[inline]
    pub(crate) fn iterate_values(&self) -> impl Iterator<Item = (usize, &str)> {
        iterate_bits(self.mask).filter_map(|index| Some((index, self.values[index].as_deref()?)))
    }

    /// Copies each value that `other` has.
    pub(crate) fn merge(&mut self, other: &Self) {
        other.iterate_values().for_each(|(index, value)| self.values[index] = Some(value.into()));
        self.mask |= other.mask;
    }

    /// Whether a session with only these attributes has a `subscriber`.
    #[inline]
    pub(crate) fn has_name(&self) -> bool {
        let is_valid = |name: &str| (1..=MAX_ATTRIBUTE_BYTES).contains(&name.len());
        NAME_ATTRIBUTES.into_iter().any(|attribute| self[attribute].as_deref().is_some_and(is_valid))
    }

    /// Removes the attributes for which `known` has a value.
    pub(crate) fn retain_unknown(&mut self, known: &Attributes) {
        self.values.iter_mut().zip(known.0).filter(|(_, known)| !known.is_empty()).for_each(|(value, _)| *value = None);
    }
}

impl Index<Attribute> for Identity {
    type Output = Option<CompactString>;

    #[inline]
    fn index(&self, attribute: Attribute) -> &Self::Output {
        &self.values[attribute as usize]
    }
}

impl IndexMut<Attribute> for Identity {
    #[inline]
    fn index_mut(&mut self, attribute: Attribute) -> &mut Self::Output {
        self.mask |= 1 << attribute as u8;
        &mut self.values[attribute as usize]
    }
}

/// All attributes of a session. Those that are not known are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes<'a>(pub [&'a str; ATTRIBUTE_COUNT]);

impl<'a> Attributes<'a> {
    #[inline]
    pub fn get(&self, attribute: Attribute) -> &'a str {
        self.0[attribute as usize]
    }

    pub fn set(&mut self, attribute: Attribute, value: &'a str) {
        self.0[attribute as usize] = value;
    }

    /// Yields each value that is known with the index of its attribute, in order.
    #[inline]
    pub fn iterate_values(&self) -> impl Iterator<Item = (usize, &'a str)> {
        self.0.iter().copied().enumerate().filter(|(_, value)| !value.is_empty())
    }

    /// The value of a record's `subscriber`.
    #[inline]
    pub fn subscriber(&self) -> &'a str {
        let mut names = NAME_ATTRIBUTES.into_iter().map(|attribute| self.get(attribute));
        names.find(|name| !name.is_empty()).unwrap_or_default()
    }

    #[inline]
    pub fn has_imsi(&self) -> bool {
        !self.get(Attribute::Imsi).is_empty()
    }

    /// Applies a message that carries `identity`.
    #[inline]
    pub fn merge(&mut self, identity: &'a Identity) {
        let old_name = self.get(Attribute::UserName);
        for (index, value) in identity.iterate_values().filter(|(_, value)| value.len() <= MAX_ATTRIBUTE_BYTES) {
            self.0[index] = value;
        }
        let new_name = self.get(Attribute::UserName);
        if new_name.len() <= old_name.len() && is_same_account(old_name, new_name) {
            self.set(Attribute::UserName, old_name);
        }
    }

    /// Whether `other` is of another device or line, although the name may be the same.
    pub fn is_other_line(&self, other: &Self) -> bool {
        [Attribute::Mac, Attribute::CircuitId, Attribute::RemoteId]
            .into_iter()
            .map(|attribute| [self.get(attribute), other.get(attribute)])
            .any(|[ours, theirs]| !ours.is_empty() && !theirs.is_empty() && ours != theirs)
    }

    /// Whether `identity` names another subscriber.
    pub fn conflicts_with(&self, identity: &Identity) -> bool {
        let attribute = if self.has_imsi() { Attribute::Imsi } else { Attribute::UserName };
        is_other_account(self.get(attribute), identity[attribute].as_deref())
    }

    /// Returns an identity that sets every attribute to its value here.
    pub fn to_identity(self) -> Identity {
        Identity { values: self.0.map(|value| Some(value.into())), mask: (1 << ATTRIBUTE_COUNT) - 1 }
    }
}

/// Removes the realm of `user@realm`, `realm/user` or `realm\user`.
pub(crate) fn strip_realm(name: &str) -> &str {
    let name = name.rsplit_once('@').map_or(name, |(user, _)| user);
    name.split_once(['/', '\\']).map_or(name, |(_, user)| user)
}

/// Whether a session's name and that in a message are both known, and of different accounts.
#[inline]
pub(crate) fn is_other_account(known: &str, new: Option<&str>) -> bool {
    new.is_some_and(|new| !known.is_empty() && !new.is_empty() && !is_same_account(known, new))
}

/// Whether two user names are equal, or a proxy may have made one from the other by stripping its realm or folding its case.
pub(crate) fn is_same_account(first: &str, second: &str) -> bool {
    first == second
        || first.eq_ignore_ascii_case(second)
        || strip_realm(first).eq_ignore_ascii_case(second)
        || first.eq_ignore_ascii_case(strip_realm(second))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_without_realm_matches_its_full_form_but_not_another_realm() {
        for full_name in ["ann@isp.example", "isp/ann", "ISP\\ann", "Ann"] {
            assert!(is_same_account(full_name, "ann") && is_same_account("ann", full_name), "{full_name}");
        }
        assert!(!is_same_account("ann@one.example", "ann@two.example"));
        assert!(!is_same_account("ann", "anna"));
    }
}
