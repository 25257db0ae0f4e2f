//! The identities that belong to one subscriber and to no other.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use datafusion::prelude::Expr;
use futures::TryStreamExt;
use tapline_analytics_ingest::erasure::REDACTION;
use tapline_analytics_store::Store;
use tapline_analytics_store::time::TimeRange;
use tapline_record::{Field, Privacy};

use super::lines::find_line_names;
use crate::columns::{TableVersion, TextColumn, build_membership_filter};
use crate::history::HistorySource;
use crate::search::list_mac_spellings;

/// A shorter identifier, such as a port's number, recurs with other meanings.
const MIN_IDENTIFIER_LENGTH: usize = 6;
/// Access servers reuse shorter session ids.
const MIN_SESSION_ID_LENGTH: usize = 12;

pub struct Identities {
    /// The name first.
    pub own: Vec<String>,
    /// Those that another subscriber has had too.
    pub shared: Vec<String>,
    /// `own`, and the other ways in which they are written.
    pub spellings: BTreeSet<String>,
}

/// The identifying values of one record.
type Profile = Vec<(Field, String)>;

pub fn list_identifier_fields() -> impl Iterator<Item = Field> {
    Field::ALL.iter().copied().filter(|field| field.privacy() == Privacy::Identifier)
}

fn is_name_field(field: Field) -> bool {
    matches!(field, Field::Subscriber | Field::UnconfirmedSubscriber)
}

/// The distinct profiles of the records in which one of `fields` has one of `values`.
async fn find_profiles(
    tables: &[TableVersion],
    fields: &[Field],
    values: &BTreeSet<String>,
) -> Result<BTreeSet<Profile>> {
    let (columns, mut profiles) = (list_identifier_fields().map(Field::name).collect::<Vec<_>>(), BTreeSet::new());
    for table in tables {
        let fields = fields.iter().filter(|field| table.has_column(field.name()));
        let Some(filter) = fields.map(|field| build_membership_filter(field.name(), values)).reduce(Expr::or) else {
            continue;
        };
        let mut batches =
            table.select_rows(TimeRange::ALL, Some(filter), &columns)?.distinct()?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            let texts = list_identifier_fields().map(|field| Ok((field, TextColumn::new(&batch, field)?)));
            let texts = texts.collect::<Result<Vec<_>>>()?;
            let get_profile =
                |row| texts.iter().filter_map(|(field, text)| Some((*field, text.get(row)?.into()))).collect();
            profiles.extend((0..batch.num_rows()).map(get_profile));
        }
    }
    Ok(profiles)
}

fn get_name(profile: &Profile) -> Option<&str> {
    profile.iter().find(|(field, _)| is_name_field(*field)).map(|(_, name)| name.as_str())
}

/// Whether `profile` is named after one of `identifiers`, as when another source reports the same line.
fn is_alias(profile: &Profile, identifiers: &BTreeSet<(Field, String)>) -> bool {
    let Some(name) = get_name(profile) else { return false };
    let get_shared =
        |field| profile.iter().find(|item| item.0 == field && identifiers.contains(item)).map(|item| &*item.1);
    let line = get_shared(Field::RemoteId)
        .zip(get_shared(Field::CircuitId))
        .map(|(remote, circuit)| format!("{remote}/{circuit}"));
    let is_number = |field| identifiers.contains(&(field, name.trim_start_matches('+').to_owned()));
    [Field::Msisdn, Field::Imsi, Field::Mac].into_iter().any(is_number)
        || [get_shared(Field::RemoteId), get_shared(Field::CircuitId), line.as_deref()].contains(&Some(name))
}

fn list_spellings(field: Field, value: &str) -> Vec<String> {
    let mut spellings = vec![value.to_owned(), value.replace('@', "%40")];
    match field {
        Field::Msisdn => {
            let digits = value.trim_start_matches('+');
            spellings.extend([digits.to_owned(), format!("+{digits}"), format!("00{digits}")]);
        }
        Field::Mac => {
            let lower_case = list_mac_spellings(value).into_iter().flatten();
            spellings.extend(lower_case.flat_map(|spelling| [spelling.to_uppercase(), spelling]));
        }
        // A stream may store it in lower case, and a host name is.
        _ => spellings.push(value.to_lowercase()),
    }
    spellings
}

pub async fn find_identities(store: &Store, name: &str) -> Result<Identities> {
    ensure!(!name.trim().is_empty() && name != REDACTION, "{name:?} is not a subscriber's name");
    let history = HistorySource::open(store).await?;
    let [mut names, shared_line_names] = find_line_names(&history, name).await?;
    names.insert(name.to_owned());
    let tables = [TableVersion::open_records(store).await?, history.0];
    let name_fields = [Field::Subscriber, Field::UnconfirmedSubscriber];
    let is_distinctive = |(field, value): &(Field, String)| {
        !is_name_field(*field)
            && value.len() >= if *field == Field::SessionId { MIN_SESSION_ID_LENGTH } else { MIN_IDENTIFIER_LENGTH }
    };
    let own_profiles = find_profiles(&tables, &name_fields, &names).await?;
    let mut identifiers: BTreeSet<_> = own_profiles.into_iter().flatten().filter(is_distinctive).collect();
    identifiers.extend(names.iter().map(|name| (Field::Subscriber, name.clone())));

    let mut spellings: BTreeSet<_> =
        identifiers.iter().flat_map(|(field, value)| list_spellings(*field, value)).collect();
    let fields: Vec<_> =
        identifiers.iter().map(|&(field, _)| field).chain(name_fields).collect::<BTreeSet<_>>().into_iter().collect();
    let related = find_profiles(&tables, &fields, &spellings).await?;
    let is_foreign = |profile: &&Profile| {
        get_name(profile).is_some_and(|other| !names.contains(other)) && !is_alias(profile, &identifiers)
    };
    let foreign: BTreeSet<_> = related.iter().filter(is_foreign).flatten().map(|(_, value)| value.as_str()).collect();
    let is_own = |(_, value): &&(Field, String)| value == name || !foreign.contains(value.as_str());
    let (mut own, shared): (BTreeSet<_>, BTreeSet<_>) = identifiers.iter().partition(is_own);
    // An alias counts only if the identifiers that make it one are not shared.
    let exclusive: BTreeSet<_> = own.iter().copied().cloned().collect();
    let aliases = related.iter().filter(|profile| is_alias(profile, &exclusive)).flatten();
    own.extend(aliases.filter(|item| is_name_field(item.0) || (is_distinctive(item) && item.0 == Field::SessionId)));

    spellings = own.iter().flat_map(|(field, value)| list_spellings(*field, value)).collect();
    spellings.retain(|spelling| spelling == name || !foreign.contains(spelling.as_str()));
    let list_values = |items: BTreeSet<&(Field, String)>| {
        let values = items.into_iter().filter(|(field, value)| *field != Field::SessionId && value != name);
        values.map(|(_, value)| value.clone()).collect::<BTreeSet<_>>().into_iter()
    };
    let own = std::iter::once(name.to_owned()).chain(list_values(own)).collect();
    Ok(Identities {
        own,
        shared: list_values(shared).chain(shared_line_names).collect::<BTreeSet<_>>().into_iter().collect(),
        spellings,
    })
}
