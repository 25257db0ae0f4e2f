//! The decision tree against a linear evaluation of the rules.

use fastrand::Rng;

use super::*;
use crate::filter::{Action, Condition, Filter, Key, Rule, SearchState};
use crate::networks::parse_leading_address;

fn matches_key(key: &Key, value: Option<Value<'_>>) -> bool {
    match (key, value) {
        (Key::Absent, value) => value.is_none(),
        (Key::Present, value) => value.is_some(),
        (_, Some(Value::List(list))) => list.iter().any(|item| matches_key(key, Some(Value::Text(item)))),
        (Key::Text(pattern), Some(Value::Text(text))) => {
            matches_recursively(pattern.as_bytes(), text.to_ascii_lowercase().as_bytes())
        }
        (Key::Network(network), Some(Value::Text(text))) => {
            parse_leading_address(text).is_some_and(|address| network.contains(&address))
        }
        (Key::Network(network), Some(Value::Address(address))) => network.contains(&address),
        (Key::Range(range), Some(Value::U16(number))) => range.contains(&number.into()),
        (Key::Range(range), Some(Value::U64(number))) => range.contains(&number),
        (Key::Range(range), Some(Value::Bool(flag))) => range.contains(&flag.into()),
        (Key::Range(range), Some(Value::RecordType(record_type))) => range.contains(&(record_type as u64)),
        (Key::Range(range), Some(Value::Time(time))) => range.contains(&(time.micros() / 60_000_000 % 1440)),
        _ => false,
    }
}

fn find_first_linearly(rules: &[Rule], record: &Record<'_>) -> Option<usize> {
    let matches =
        |condition: &Condition| condition.keys.iter().any(|key| matches_key(key, record.get(condition.field)));
    rules.iter().position(|rule| {
        (record.record_type != RecordType::Health || rule.conditions.iter().any(|it| it.field == Field::Type))
            && rule.conditions.iter().all(matches)
    })
}

fn generate_name(rng: &mut Rng, has_wildcards: bool) -> String {
    let pieces = ["a.", "B", "Z", "cdn", ".example", "é", "*", "*"];
    (0..rng.usize(1..5)).map(|_| pieces[rng.usize(..if has_wildcards { 8 } else { 6 })]).collect()
}

fn generate_address(rng: &mut Rng) -> IpAddr {
    let (high, low) = ([0, 10, 255][rng.usize(..3)], rng.u8(224..));
    let mut octets = [high; 16];
    (octets[3], octets[15]) = (low, low);
    if rng.bool() { octets.into() } else { [high, high, high, low].into() }
}

fn generate_value(rng: &mut Rng, field: Field) -> String {
    match field {
        _ if rng.u8(..30) == 0 => ["", "*"][rng.usize(..2)].into(),
        Field::Type => RecordType::ALL[rng.usize(..7)].name().into(),
        Field::Time => format!("{}:00-{}:30", rng.u8(..24), rng.u8(..24)),
        Field::Ech => rng.bool().to_string(),
        Field::ServerPort | Field::BytesUp => match (rng.u8(..100), rng.u8(..20)) {
            (first, 0) => format!("{first}-"),
            (first, length @ 1..10) => format!("{first}-{}", first + length),
            (number, _) => number.to_string(),
        },
        Field::ServerIp | Field::Answers if field == Field::ServerIp || rng.bool() => {
            let address = generate_address(rng);
            let max_length = IpNet::from(address).max_prefix_len();
            format!("{address}/{}", max_length - [0, 0, 1, 2, 3, 24, max_length][rng.usize(..7)])
        }
        _ => generate_name(rng, true),
    }
}

#[test]
fn the_decision_tree_finds_the_same_rule_as_a_linear_evaluation() {
    use Field::*;
    let all_fields = [Type, Time, Ech, ServerPort, BytesUp, ServerIp, Answers, Host, Subscriber, UserAgent];
    let mut matched_rules = std::collections::BTreeSet::new();
    for seed in 0..90 {
        let rng = &mut Rng::with_seed(seed);
        let fields = rng.choose_multiple(all_fields, 1 + seed as usize % 10);
        let min_condition_count = rng.usize(1..4);
        let generate_rule = |_| {
            let condition_count = if rng.u16(..500) == 0 { 0 } else { min_condition_count + rng.usize(..2) };
            let generate_condition = |_| {
                let mut condition = Condition::new(fields[rng.usize(..fields.len())]);
                for _ in 0..[0, 1, 1, 1, 1, 1, 2, 4][rng.usize(..8)] {
                    condition.add_value(&generate_value(rng, condition.field)).unwrap();
                }
                condition
            };
            Rule { action: Action::Drop, conditions: (0..condition_count).map(generate_condition).collect() }
        };
        let rules: Vec<Rule> = (0..[4, 40, 300][seed as usize % 3]).map(generate_rule).collect();
        let (filter, state) = (Filter::new(rules.clone()), &mut SearchState::new());
        for _ in 0..100 {
            let [host, subscriber, user_agent, name] = [(); 4].map(|()| generate_name(rng, false));
            let answers = format!("{name}\n{}", generate_address(rng));
            let mut record = Record {
                ech: Some(true),
                server_port: Some(rng.u16(..120)),
                bytes_up: Some([rng.u64(..120), u64::MAX][rng.usize(..10) / 9]),
                server_ip: Some(generate_address(rng)),
                answers: Some(List::from_lines(&answers)),
                host: Some(&host),
                subscriber: Some(&subscriber),
                user_agent: Some(&user_agent),
                ..Record::new(RecordType::ALL[rng.usize(..7)], Timestamp::from_secs(rng.u64(..200_000)))
            };
            all_fields.into_iter().filter(|_| rng.u8(..5) == 0).for_each(|field| record.clear(field));
            let expected = find_first_linearly(&rules, &record);
            assert_eq!(filter.find_first(&record, state), expected, "seed {seed}: {record:?}");
            matched_rules.extend(expected);
        }
    }
    assert!(matched_rules.len() > 100, "only {} distinct rules matched", matched_rules.len());
}
