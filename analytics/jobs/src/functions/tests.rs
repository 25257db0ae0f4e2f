use std::collections::BTreeSet;

use datafusion::arrow::array::{ArrayRef, Int64Array, LargeBinaryArray, RecordBatch};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionConfig;

use super::bitmap::IdSet;
use super::*;

fn create_session() -> SessionContext {
    let session = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3).with_batch_size(500));
    register(&session);
    session
}

/// The rows of `sql`, with spaces between cells and semicolons between rows.
async fn query_text(session: &SessionContext, sql: &str) -> datafusion::error::Result<String> {
    let mut rows = Vec::new();
    for batch in session.sql(sql).await?.collect().await? {
        for row in 0..batch.num_rows() {
            let cells: Vec<_> =
                batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect();
            rows.push(cells.join(" "));
        }
    }
    Ok(rows.join("; "))
}

#[tokio::test]
async fn unions_of_small_and_large_bitmaps_have_exact_counts() {
    let (mut random, session) = (fastrand::Rng::with_seed(1), create_session());
    let (mut expected, mut groups, mut bitmaps) = (vec![BTreeSet::new(); 8], Vec::new(), Vec::new());
    for _ in 0..300 {
        let (group, mut set, mut encoded) = (random.usize(..8), IdSet::default(), Vec::new());
        let length = random.choice([0, 1, 40, 512, 513, 3000]).unwrap();
        set.pending_ids.extend((0..length).map(|_| random.u32(..=u32::MAX >> (4 * group))));
        expected[group].extend(set.pending_ids.clone());
        set.drain_encoded(&mut encoded).unwrap();
        groups.push(group as i64);
        bitmaps.push(encoded);
    }
    let (groups, bitmaps): (ArrayRef, ArrayRef) =
        (Arc::new(Int64Array::from(groups)), Arc::new(LargeBinaryArray::from_iter_values(bitmaps)));
    session.register_batch("t", RecordBatch::try_from_iter([("g", groups), ("b", bitmaps)]).unwrap()).unwrap();
    let expected: Vec<_> = expected.iter().map(|ids| ids.len().to_string()).collect();
    let sql = "SELECT bitmap_count(bitmap_union(b)) FROM t GROUP BY g ORDER BY g";
    assert_eq!(query_text(&session, sql).await.unwrap(), expected.join("; "));
}

#[tokio::test]
async fn merged_histograms_equal_the_histogram_of_all_samples() {
    let sql = "WITH samples AS (SELECT value FROM generate_series(1, 1000)),
        parts AS (SELECT histogram(value) AS h FROM samples GROUP BY value % 7),
        merged AS (SELECT histogram_merge(h) AS h FROM parts)
        SELECT h = (SELECT histogram(value) FROM samples), histogram_count(h),
            histogram_percentile(h, 0), histogram_percentile(h, 0.5), histogram_percentile(h, 1) FROM merged";
    assert_eq!(query_text(&create_session(), sql).await.unwrap(), "true 1000 1 504 1008");
}

#[tokio::test]
async fn aggregates_ignore_nulls_and_filtered_rows() {
    let sql = r#"WITH t(g, k, n) AS (VALUES (1, 'b"', 2), (1, NULL, 3), (1, 'a', 2), (1, 'z', 9), (2, NULL, NULL)),
        parts AS (SELECT g, sum_by(k, n) FILTER (WHERE n < 9) AS sums, saturating_sum(n) AS n,
            latest(k, to_timestamp(n)) FILTER (WHERE n < 9) AS k FROM t GROUP BY g)
        SELECT sum_by_merge(sums) OVER (ORDER BY g), n, k FROM parts ORDER BY g"#;
    let expected = r#"{"":3,"a":2,"b\"":2} 16 b"; {"":3,"a":2,"b\"":2} 0 "#;
    assert_eq!(query_text(&create_session(), sql).await.unwrap(), expected);
}

#[tokio::test]
async fn malformed_arguments_are_errors() {
    for (call, expected) in [
        ("histogram_count(X'ff')", "not a histogram"),
        ("histogram_percentile(X'ffff0301', 0.5)", "not a histogram"),
        ("histogram_percentile(histogram(1), 95)", "from 0 to 1"),
        ("bitmap_union(X'05')", "unterminated"),
        ("sum_by_merge('[1]')", "JSON object"),
        ("summarize('a', 'b', 1, 2, 3)", "structs"),
    ] {
        let error = query_text(&create_session(), &format!("SELECT {call}")).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{call}: {error}");
    }
}
