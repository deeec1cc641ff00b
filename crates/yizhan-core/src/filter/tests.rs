//! Both kinds of filter.

use super::*;
use crate::{BatchBuilder, ErrorKind, Message, MessageId};

fn normal(text: &str) -> String {
    text.parse::<Filter>().unwrap().to_string()
}

fn sample() -> Envelope {
    let properties = [
        ("a", "5"),
        ("price", "9.50"),
        ("city", "杭州 O'Hare"),
        ("vip", "TRUE"),
        ("no", "20270102000000000001"),
    ];
    let message = properties
        .into_iter()
        .fold(Message::default().tag("TagA").key("k1").key("k2").order_key(7), |m, (n, v)| {
            m.property(n, v)
        });
    let mut batch = BatchBuilder::default();
    batch.push(MessageId::from_number(1), &message).unwrap();
    batch.finish().into_envelopes().next().unwrap()
}

/// A condition is unknown if neither it nor its negation matches.
fn truth(condition: &str) -> Option<bool> {
    let matches = |text: &str| Filter::sql(text).unwrap().matches(&sample());
    let (it, opposite) = (matches(condition), matches(&format!("NOT ({condition}\n)")));
    (it != opposite).then_some(it)
}

#[test]
fn spaces_order_and_repetition_of_tags_do_not_matter() {
    assert_eq!(normal(" B||A || B ||"), "A||B");
    assert_eq!(normal("已付款\u{3000}||\u{a0}two words"), "two words||已付款");
    assert_eq!(normal(" * "), "*");
    assert_eq!(normal(""), "*");
}

#[test]
fn a_star_is_not_a_glob() {
    let matches = |text: &str| text.parse::<Filter>().unwrap().matches(&sample());
    assert_eq!(["*", "TagA||x", "Tag*"].map(matches), [true, true, false]);
}

#[test]
fn an_ambiguous_tag_filter_is_refused_with_its_cause() {
    for (text, cause) in [("||", "no tag"), ("A||*", "mixes"), ("A|||B", "stray")] {
        assert!(text.parse::<Filter>().unwrap_err().message().contains(cause));
    }
    assert!("t".repeat(8193).parse::<Filter>().unwrap_err().message().contains("8 KiB"));
}

#[test]
fn conditions_are_true_false_or_unknown() {
    let true_ones = [
        "a = 5 and a = '5' and a = 5.0 and a <> 6 and 5L = a",
        "a > -1 AND a >= +5 AND a < price AND price <= .95E1 AND a < 1e+2",
        "a BETWEEN 5 AND 6 AND a NOT BETWEEN 6 AND 7",
        "TAGS IN ('TagA', 'TagB') AND a NOT IN ('6')",
        "gone IS NULL AND a IS NOT NULL AND A is null",
        "city CONTAINS 'O''H' AND city STARTSWITH '杭' AND city ENDSWITH 'e' AND city NOT CONTAINS 'x'",
        "vip = TRUE AND TRUE",
        "KEYS = 'k1 k2' AND __SHARDINGKEY = 7 AND UNIQ_KEY ENDSWITH '01'",
        "no > 20270102000000000000",
        "a = 5 OR a = 6 AND FALSE",
        "NOT a = 6 /* comment */ AND NOT NOT a = 5 -- comment",
        "gone = 1 OR a = 5",
    ];
    let false_ones = [
        "a = '5.0'",
        "TAGS = 'taga'",
        "(a = 5 OR a = 6) AND FALSE",
        "gone = 1 AND a = 6",
        "gone CONTAINS 'x'",
        "gone NOT CONTAINS 'x'",
        "city CONTAINS ''",
    ];
    let unknown_ones = [
        "gone = 1",
        "gone <> 'x'",
        "gone IN ('x')",
        "gone NOT BETWEEN 1 AND 2",
        "city > 1",
        "gone = 1 OR a = 6",
    ];
    for (conditions, expected) in
        [(&true_ones[..], Some(true)), (&false_ones, Some(false)), (&unknown_ones, None)]
    {
        conditions
            .iter()
            .for_each(|condition| assert_eq!(truth(condition), expected, "{condition}"));
    }
}

#[test]
fn a_mistake_is_refused_with_its_position_in_characters() {
    for (condition, position, cause) in [
        ("", 1, "expected a property"),
        ("城市 = ", 6, "expected a property"),
        ("a = 1 b = 2", 7, "AND, OR or the end"),
        ("(a = 1", 7, "AND, OR or )"),
        ("a = 'x", 5, "closing quote"),
        ("a = \"x\"", 5, "single quotes"),
        ("a != 1", 3, "<>"),
        ("a = NULL", 5, "IS NULL"),
        ("a > 'x'", 5, "only numbers"),
        ("a IN (1)", 7, "a 'text'"),
        ("a BETWEEN 2 AND 1", 11, "lower bound"),
        ("a LIKE 'x%'", 3, "CONTAINS"),
        ("a = 1x", 5, "not a number"),
    ] {
        let error = Filter::sql(condition).unwrap_err();
        let place = format!("at character {position}:");
        assert!(
            error.message().contains(&place) && error.message().contains(cause),
            "{condition}: {error}"
        );
    }
}

#[test]
fn a_condition_may_be_64_levels_deep_and_as_long_as_a_filter() {
    let nested =
        |levels| Filter::sql(&format!("{}a = 5{}", "(".repeat(levels), ")".repeat(levels)));
    assert!(nested(64).unwrap().matches(&sample()));
    assert_eq!(nested(65).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(Filter::sql(&"NOT ".repeat(2000)).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert!(Filter::sql(&("a=6 OR ".repeat(1100) + "a=5")).unwrap().matches(&sample()));
}

#[test]
fn any_soup_of_tokens_is_refused_or_survives_its_encoding() {
    let words = "a TAGS 杭 'x' ' 1 1.5e- . ( ) , - = <> > AND OR NOT IS NULL IN BETWEEN CONTAINS TRUE /* */ --";
    let (words, mut random) = (Vec::from_iter(words.split(' ')), fastrand::Rng::with_seed(1));
    let mut accepted = 0;
    for _ in 0..100_000 {
        let soup = Vec::from_iter((0..random.usize(1..8)).map(|_| *random.choice(&words).unwrap()));
        if let Ok(filter) = Filter::sql(&soup.join(if random.bool() { " " } else { "" })) {
            let decoded: Filter = minicbor::decode(&minicbor::to_vec(&filter).unwrap()).unwrap();
            assert_eq!(
                (decoded.matches(&sample()), &decoded),
                (filter.matches(&sample()), &filter)
            );
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}

#[test]
fn only_a_not_before_a_comparison_is_bare() {
    let is_bare = |text| Filter::sql(text).unwrap().has_bare_not();
    assert!(is_bare("NOT n = 1") && is_bare("a = 1 AND not NOT 1 < n"));
    assert!(!is_bare(
        "NOT (n = 1) AND a IS NOT NULL AND b NOT IN ('NOT x') AND c NOT BETWEEN 1 AND 2"
    ));
}
