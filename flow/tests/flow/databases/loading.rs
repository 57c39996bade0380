//! `sql` with `load`.

use super::on;
use crate::support::*;

on_each_database!(
    files_as_people_save_them_give_the_same_rows,
    what_is_unclear_is_refused_and_nothing_is_loaded,
    a_load_and_its_statements_are_one_transaction,
    names_and_values_stay_text
);

/// A table of one test's own.
struct Sales {
    rig: Rig,
    url: String,
    table: &'static str,
}

impl Sales {
    async fn new(url: &str, table: &'static str) -> Self {
        let sales = Self { rig: Rig::new().await, url: url.into(), table };
        let columns = "code varchar(20) unique, item_count int, price decimal(9, 3), sold date";
        let make = format!("drop table if exists {table}; create table {table} ({columns})");
        sales.sql(&format!("query: '{make}'"), "").await.succeeded().await;
        sales
    }

    async fn sql(&self, keys: &str, outputs: &str) -> Run<'_> {
        let task = format!("{{ outputs: [{outputs}], sql: {{ source: db, {keys} }} }}");
        self.rig.run(&on(&self.url, &format!("tasks: {{ a: {task} }}"))).await
    }

    async fn load(&self, file: impl AsRef<[u8]>, options: &str) -> Run<'_> {
        std::fs::write(self.rig.folder.path().join("a.csv"), file).unwrap();
        let keys = format!("load: {{ file: a.csv, table: {}, {options} }}", self.table);
        self.sql(&keys, "row_count").await
    }

    /// Like `a|1|2.5|2026-01-31 / b|-|-|-`.
    async fn rows(&self) -> String {
        let query = format!("query: select * from {} order by code", self.table);
        let rows = &self.sql(&query, "rows").await.outputs("a").await["rows"];
        let cell = |row: &serde_json::Value, name| match row[name].as_str() {
            Some(price) if name == "price" => price.parse::<f64>().unwrap().to_string(),
            cell => cell.unwrap_or("-").to_owned(),
        };
        let row = |row| ["code", "item_count", "price", "sold"].map(|it| cell(row, it)).join("|");
        let rows: Vec<serde_json::Value> = serde_json::from_str(rows).unwrap();
        Vec::from_iter(rows.iter().map(row)).join(" / ")
    }
}

const HEADER: &str = "code,item_count,price,sold\n";

async fn files_as_people_save_them_give_the_same_rows(url: &str) {
    let sales = Sales::new(url, "saved").await;
    let rows = "007,1200,1234.5,2026-01-31\n\"é, \"\"x\"\"\ny\",-2,,\n";
    let clean = format!("{HEADER}{rows}");
    let with =
        |separator: &str| clean.replace(", ", "@").replace(',', separator).replace('@', ", ");
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let latin = Vec::from_iter(clean.chars().map(|it| it as u8));
    let german = with(";").replace("1200;1234.5;2026-01-31", "1.200;1.234,5;31.1.2026");
    let american =
        clean.replace("1200,1234.5,2026-01-31", "\"1,200\",\"1,234.50\",1/31/2026 12:00 AM");
    let files: [(Vec<u8>, &str); 21] = [
        (clean.clone().into(), ""),
        (format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(), ""),
        (clean.trim_end().replace('\n', "\r").into(), ""),
        (wide(&format!("\u{feff}{}", with("\t"))), ""),
        (wide(&clean), "encoding: utf-16le"),
        (latin, "encoding: windows-1252"),
        (format!("sep=;\n{}", with(";")).into(), ""),
        (with(" | ").into(), ""),
        (with(", ").into(), ""),
        (format!("Price,,,\n\n# by code\n{HEADER}\n  \n{rows},,,\n\n").into(), ""),
        (format!("CODE , Item Count,\"Price \",Sold\n{rows}").into(), ""),
        (
            clean
                .replace("sold\n", "sold,,\n")
                .replace("31\n", "31,,\n")
                .replace("2,,", "2,,,,")
                .into(),
            "",
        ),
        (clean.replace("31\n", "31,\n").replace("2,,", "2,,,").into(), ""),
        (
            clean
                .replace("sold\n", "sold,note\n")
                .replace("31\n", "31,a\n")
                .replace("2,,", "2,,,b")
                .into(),
            "",
        ),
        (format!("{clean}Total,1198,1234.5,\n").into(), ""),
        (format!("{clean},1198,1234.5,\n").into(), ""),
        (
            clean
                .replace("1200", "1200.0")
                .replace("-2", "\u{2212}2")
                .replace("6-01-", "6/1/")
                .into(),
            "",
        ),
        (clean.replace("2,,", "2,NA,NA").into(), "nulls: NA"),
        (clean.replace("price", "EUR").into(), "columns: { eur: price }"),
        (german.into(), "decimal: comma, dates: day-first"),
        (american.into(), "decimal: point, dates: month-first"),
    ];
    for (file, options) in files {
        let shown = String::from_utf8_lossy(&file).into_owned();
        let run = sales.load(file, &format!("replace: true, {options}")).await;
        assert_eq!(run.shown_outputs("a").await, "row_count=2", "{shown}");
        let expected = "007|1200|1234.5|2026-01-31 / é, \"x\"\ny|-2|-|-";
        assert_eq!(sales.rows().await, expected, "{shown}");
    }
    sales.load("price;code\n1.234;a\n0.5;b\n", "replace: true").await.succeeded().await;
    assert_eq!(sales.rows().await, "a|-|1.234|- / b|-|0.5|-");
    for rows in ["a,1\nb,2\nc d,\n", "a,1\nb c d e,\nf,2\n", "a,\nb,1\nc d e f,\n"] {
        let run = sales.load(format!("code,price\n{rows}"), "replace: true").await;
        assert_eq!(run.shown_outputs("a").await, "row_count=3", "{rows}");
    }
    let banks = "code,price\nAcme,1\nBank of America,\n";
    sales.load(banks, "replace: true, sparse_rows: true").await.succeeded().await;
    assert_eq!(sales.rows().await, "Acme|-|1|- / Bank of America|-|-|-");
}

async fn what_is_unclear_is_refused_and_nothing_is_loaded(url: &str) {
    let sales = Sales::new(url, "unclear").await;
    sales.load("code\nearlier\n", "").await.succeeded().await;
    let refuses = async |file: &[u8], words: &[&str]| {
        let error = sales.load(file, "replace: true").await.error("a").await;
        words.iter().for_each(|words| assert_contains(&error, words));
        assert_eq!(sales.rows().await, "earlier|-|-|-");
    };
    for (row, value, fix) in [
        ("x,007,1,", "`007` in the column `item_count`", "column of text"),
        ("x,1,\"1,5\",", "`1,5` in the column `price`", "decimal: comma"),
        ("x,1.000,1,", "`1.000`", "decimal: point"),
        ("x,1.5,1,", "`1.5`", "not a whole number"),
        ("x,1.2E+11,1,", "`1.2E+11`", "lost digits"),
        ("x,1,NaN,", "`NaN`", "`nulls`"),
        ("x,1,1,01/02/2026", "`01/02/2026`", "dates: day-first"),
        ("x,1,1,01/02/26", "`01/02/26`", "four digits"),
        ("x,1,1,2026-02-30", "`2026-02-30`", "calendar"),
        ("x,1,1,2026-02-03 10:00", "`2026-02-03 10:00`", "lose its time"),
        ("x,1,1,5,", "5 values", "in quotes"),
        ("x,1", "only 2", "4 columns"),
        ("x,1,1,\"\ny,1,1,", "quote", "never closed"),
        ("\"5\" nail,1,1,", "closing quote", "twice"),
        (HEADER.trim(), "header", "second time"),
        ("Made on 31 January,,,", "a note", "sparse_rows: true"),
        ("Source: the shop,,,\nPrivate,,,", "one value", "a note"),
    ] {
        let file = format!("{HEADER}\"a\nb\",1,1,\n\n{row}\n").replace('\n', "\r\n");
        refuses(file.as_bytes(), &["a.csv, line 5: ", value, fix]).await;
    }
    refuses(b"code;price\na;1.234\n", &["line 2: `1.234`", "decimal: comma"]).await;
    refuses(b"code\na\n\xe9\n", &["line 3: ", "encoding: windows-1252"]).await;
    refuses(b"c\0o\0d\0e\0\n\0", &["line 1: ", "utf-16le"]).await;
    refuses(b"code,prize\na,1\n", &["line 1: ", "no column `prize`", "`price`"]).await;
    refuses(b"code,Code\na,b\n", &["`code` twice"]).await;
    refuses(b",code\n0,a\n", &["line 2: column 1 has a value, and no name"]).await;
    refuses(b"a,1,2,\n", &["no header", "`item_count`"]).await;
    refuses(b"", &["empty"]).await;
    let many = String::from_iter((2..9000).map(|number| format!("{number}\n")));
    refuses(format!("code\n{many}5\nlast\n").as_bytes(), &["a.csv, line 9000: "]).await;

    let missing = sales.sql("load: { file: a.csv, table: nowhere }", "").await;
    assert_contains(missing.error("a").await, "there is no table `nowhere`");
    let missing = sales.sql("load: { file: b.csv, table: unclear }", "").await;
    assert_contains(missing.error("a").await, "could not read b.csv");
}

async fn a_load_and_its_statements_are_one_transaction(url: &str) {
    let sales = Sales::new(url, "together").await;
    sales.load("code,item_count\na,1\nb,2\n", "").await.succeeded().await;
    sales.rig.write("b.csv", "code,item_count\nb,20\nc,30\n");
    let before =
        "create table if not exists together (a int); delete from together where item_count = 2";
    let load = format!("load: {{ file: b.csv, table: together, before: '{before}' }}");

    let failed = sales.sql(&format!("{load}, query: select nothing from together"), "").await;
    assert_contains(failed.error("a").await, "nothing");
    assert_eq!(sales.rows().await, "a|1|-|- / b|2|-|-");

    let query = "query: select sum(item_count) as total from together";
    let run = sales.sql(&format!("{load}, {query}"), "total").await;
    assert_eq!(run.shown_outputs("a").await, "total=51");
    assert_eq!(sales.rows().await, "a|1|-|- / b|20|-|- / c|30|-|-");

    let apart = "load: { file: b.csv, table: together, replace: true }, transaction: false";
    let failed = sales.sql(&format!("{apart}, query: select nothing from together"), "").await;
    assert_contains(failed.error("a").await, "nothing");
    assert_eq!(sales.rows().await, "b|20|-|- / c|30|-|-");
}

async fn names_and_values_stay_text(url: &str) {
    let rig = Rig::new().await;
    let quote = if url.starts_with("mysql") { "`" } else { "\"" };
    let yaml = r#"
params: { table: "odd; --" }
tasks:
  load:
    outputs: [text, paid, seen]
    sql:
      source: db
      load:
        file: a.csv
        table: ${table}
        before: drop table if exists 'odd; --'; create table 'odd; --' ('a.b) ?:c' text, paid boolean, seen timestamp)
      query: select 'a.b) ?:c' as text, case when paid then 1 else 0 end as paid, seen from 'odd; --'
"#;
    rig.write("a.csv", "a.b) ?:c,paid,seen\n'); drop table x; -- \\,Yes,2026-01-31T9:05\n");
    let run = rig.run(&on(url, &yaml.replace('\'', quote))).await;
    assert_eq!(
        run.shown_outputs("load").await,
        r"paid=1 seen=2026-01-31 09:05:00 text='); drop table x; -- \"
    );
}

#[tokio::test]
async fn sqlite_stores_times_in_utc_and_never_turns_a_code_into_a_number() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  kept:
    outputs: [seen, code, kind]
    sql:
      source: db
      load: { file: a.csv, table: a, before: "create table a (seen datetime, code, amount)" }
      query: select seen, code, typeof(amount) as kind from a
  changed: { needs: kept, sql: { source: db, load: { file: a.csv, table: b, before: "create table b (code string)" } } }
"#;
    rig.write("a.csv", "seen,code,amount\n2026-01-31T22:00:00.5-03:30,007,12\n");
    let run = rig.run(&on("app.db", yaml)).await;
    assert_eq!(run.shown_outputs("kept").await, "code=007 kind=integer seen=2026-02-01 01:30:00.5");
    assert_contains(run.error("changed").await, "`007` in the column `code` would be stored as");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_never_drops_an_offset() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  kept:
    outputs: utc
    sql:
      source: db
      load: { file: a.csv, table: zoned, before: "create temp table zoned (seen timestamptz)" }
      query: select seen at time zone 'UTC' as utc from zoned
  lost: { sql: { source: db, load: { file: a.csv, table: plain, before: "create temp table plain (seen timestamp)" } } }
"#;
    rig.write("a.csv", "seen\n2026-01-31 22:00 +0530\n");
    let run = rig.run(&on(&server("WORKCHAIN_TEST_POSTGRES"), yaml)).await;
    assert_eq!(run.shown_outputs("kept").await, "utc=2026-01-31 16:30:00");
    assert_contains(run.error("lost").await, "would lose its offset");
}

#[test]
fn a_load_is_checked_with_its_file() {
    for (keys, words) in [
        ("", "needs a `query`, a `load` or both"),
        ("load: { file: a, table: b, encoding: klingon }", "unknown encoding `klingon`"),
        ("load: { file: a, table: b }, query: commit", "one transaction already"),
        ("load: { file: '${nothing}', table: b }", "`nothing`"),
    ] {
        let yaml = on("a.db", &format!("tasks: {{ a: {{ sql: {{ source: db, {keys} }} }} }}"));
        let loaded = Flow::new().load_source(workchain_flow::Source::new("w.yaml", &yaml));
        assert_contains(loaded.unwrap_err().to_string(), words);
    }
}
