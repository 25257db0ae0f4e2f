//! Records of an unconfirmed binding get the same protection as those with `subscriber`.

use tapline_record::Privacy;

use super::pseudonyms::SECRET;
use super::*;

const IMSI: &str = "001010123456789";
const UNCONFIRMED: [(Field, &str); 3] =
    [(Field::UnconfirmedSubscriber, IMSI), (Field::Imsi, IMSI), (Field::Msisdn, "447700900123")];

#[test]
fn unconfirmed_subscriber_has_the_pseudonym_of_subscriber_and_no_identifier_remains() {
    let (confirmed_policy, policy) = (&mut create_pseudonym_policy(SECRET), &mut create_pseudonym_policy(SECRET));
    let path = (Field::Path, "/imsi001010123456789/07700900123/10.1.2.3");
    let confirmed = create_http_record(&[(Field::Subscriber, IMSI), UNCONFIRMED[1], UNCONFIRMED[2], path]);
    let confirmed = apply(confirmed_policy, confirmed).unwrap();
    let exported = apply(policy, create_http_record(&[&UNCONFIRMED[..], &[path]].concat())).unwrap();
    let (subscriber, imsi, msisdn) = (None, None, None);
    assert_eq!(
        exported,
        Record { unconfirmed_subscriber: confirmed.subscriber, subscriber, imsi, msisdn, ..confirmed }
    );
    assert!([IMSI, "7700900123", "10.1.2.3"].iter().all(|secret| !format!("{exported:?}").contains(secret)));

    let without_imsi = apply(policy, create_http_record(&[UNCONFIRMED[0], path])).unwrap();
    assert!(!format!("{without_imsi:?}").contains(IMSI));
}

#[test]
fn every_identifier_in_the_schema_is_replaced_in_every_free_text_field() {
    let policy = &mut create_pseudonym_policy(SECRET);
    let select = |privacy| Field::ALL.iter().copied().filter(move |field| field.privacy() == privacy);
    for identifier in select(Privacy::Identifier) {
        for free_text in select(Privacy::FreeText) {
            let record = create_http_record(&[(identifier, IMSI), (free_text, "a/001010123456789/b")]);
            assert!(!format!("{:?}", apply(policy, record).unwrap()).contains(IMSI), "{identifier:?} in {free_text:?}");
        }
    }
}

#[test]
fn a_record_is_kept_only_if_the_rules_keep_it_with_and_without_its_subscriber() {
    let keep_only = |condition: &str| format!("[[rule]]\naction = 'keep'\n{condition}\n[[rule]]\naction = 'drop'");
    let drop = |condition: &str| format!("[[rule]]\naction = 'drop'\n{condition}");
    for (rules, is_kept) in [
        (drop("subscriber = '001010123456789'"), false),
        (drop("subscriber = '*'"), false),
        (drop("subscriber = ''"), false),
        (drop("msisdn = '447700900123'"), false),
        (drop("subscriber = 'bob'"), true),
        (keep_only("subscriber = ''"), false),
        (keep_only("subscriber = '001010123456789'"), false),
        (keep_only("msisdn = '447700900123'"), false),
        (keep_only("unconfirmed_subscriber = '001010123456789'"), true),
    ] {
        assert_eq!(apply(&mut create_policy(&rules), create_http_record(&UNCONFIRMED)).is_ok(), is_kept, "{rules}");
    }
}

#[test]
fn field_selection_that_removes_subscriber_removes_unconfirmed_subscriber() {
    for (rules, expected) in [
        ("", Some(IMSI)),
        ("fields.omit = 'subscriber'", None),
        ("fields.only = ['host']", None),
        ("fields.only = ['unconfirmed_subscriber']", Some(IMSI)),
    ] {
        let policy = &mut create_policy(rules);
        let exported = apply(policy, create_http_record(&UNCONFIRMED)).unwrap();
        assert_eq!(
            (exported.unconfirmed_subscriber, exported.imsi, exported.msisdn),
            (expected, None, None),
            "{rules}"
        );
    }
}
