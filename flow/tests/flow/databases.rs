//! `sql`, `procedure` and `quality`, the same on each database.

use crate::support::*;

macro_rules! on_each_database {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$test("app.db").await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$test(&server("WORKCHAIN_TEST_POSTGRES")).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs MariaDB"]
            async fn mysql() {
                super::$test(&server("WORKCHAIN_TEST_MYSQL")).await;
            }
        }
    )*};
}

mod loading;

on_each_database!(
    values_are_bound_and_rows_become_outputs,
    lists_and_null_keep_their_shape,
    a_cancel_reaches_the_server,
    each_check_finds_its_fault
);

fn on(url: &str, rest: &str) -> String {
    format!("zone: UTC\nsources: {{ db: '{url}', local: local.db }}\n{rest}")
}

async fn values_are_bound_and_rows_become_outputs(url: &str) {
    let rig = Rig::new().await;
    let yaml = r#"
params: { v: , n: 2, code: 007 }
tasks:
  make: { sql: { source: db, query: "drop table if exists bound; create table bound (id int primary key, v varchar(99), d date, p decimal(5, 1))" } }
  fill:
    needs: make
    outputs: row_count
    sql:
      source: db
      query: |
        insert into bound values (1, ${v}, '2026-01-02', 1.5); -- it's; a note
        insert into bound values (${n}, '<${v}>', null, null), (3, ${code}, null, null);
  one: { needs: fill, outputs: [v, D, p], sql: { source: db, query: "select v, d, p from bound where v = '${v}'" } }
  many: { needs: fill, outputs: [v, rows], sql: { source: db, query: "select id, v from bound where id >= ${n} order by id" } }
  none: { needs: fill, outputs: [id, row_count], sql: { source: db, query: "select count(*) as id from bound having count(*) < ${n}" } }
  over: { needs: fill, outputs: id, sql: { source: db, limit: 2, query: select id from bound } }
  list: { needs: fill, outputs: id, sql: { source: db, list: true, query: select id from bound where id = 1 } }
  twice: { needs: fill, outputs: rows, sql: { source: db, query: "select id as a, v as a from bound" } }
  typo: { needs: fill, outputs: idd, sql: { source: db, query: select id from bound } }
  half: { needs: [one, many, none, list], sql: { source: db, query: "insert into bound (id) values (4); insert into bound (id) values (1)" } }
  after: { needs: half, when: any-failed, outputs: n, sql: { source: db, query: select count(*) as n from bound } }
"#;
    let evil = r"x'); drop table bound; -- \";
    let run = rig.run_with(&on(url, yaml), &[("v", evil)]).await;
    assert_eq!(run.shown_outputs("fill").await, "row_count=2");
    assert_eq!(run.shown_outputs("one").await, format!("D=2026-01-02 p=1.5 v={evil}"));
    let many = run.outputs("many").await;
    assert_eq!(many["v"], serde_json::json!([format!("<{evil}>"), "007"]).to_string());
    assert!(many["rows"].ends_with(r#"{"id":"3","v":"007"}]"#));
    assert_eq!(run.shown_outputs("none").await, "id=[] row_count=0");
    assert_eq!(run.shown_outputs("list").await, r#"id=["1"]"#);
    assert_contains(run.error("twice").await, "two columns called `a`");
    assert_contains(run.error("over").await, "3 rows are too many");
    assert_contains(run.error("typo").await, "did you mean `id`?");
    assert_contains(run.error("half").await, "statement 2: ");
    assert_eq!(run.shown_outputs("after").await, "n=3");
}

/// The second task can only go on once the server has stopped the first and dropped its lock.
async fn a_cancel_reaches_the_server(url: &str) {
    let rig = Rig::new().await;
    let (endless, is_running) = match url.split(':').next().unwrap() {
        "postgres" => (
            "select pg_sleep(600)",
            "select count(*) from pg_stat_activity where query = 'select pg_sleep(600)'",
        ),
        "mysql" => (
            "select sleep(600)",
            "select count(*) from information_schema.processlist where info = 'select sleep(600)'",
        ),
        _ => (
            "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n",
            "select 1",
        ),
    };
    let sql = |query: &str| {
        on(
            url,
            &format!(
                "tasks: {{ a: {{ outputs: row_count, sql: {{ source: db, query: \"{query}\" }} }} }}"
            ),
        )
    };
    let finished =
        async |yaml: String| rig.queue.wait(rig.start(&yaml, &[]).await.id).await.unwrap().state();
    assert_eq!(
        finished(sql("drop table if exists held; create table held (id int primary key)")).await,
        State::Succeeded
    );
    let held = rig.start(&sql(&format!("insert into held values (1); {endless}")), &[]).await;
    let look = on(
        url,
        &format!(
            "tasks: {{ a: {{ quality: {{ source: db, table: t, checks: {{ sql: {{ query: \"{is_running}\", min: 1 }} }} }} }} }}"
        ),
    );
    while finished(look.clone()).await != State::Succeeded {}
    rig.queue.cancel(held.id).await.unwrap();
    assert_eq!(rig.queue.wait(held.id).await.unwrap().state(), State::Cancelled);
    assert_eq!(held.log("a").await, "");
    assert_eq!(finished(sql("insert into held values (1)")).await, State::Succeeded);
}

async fn each_check_finds_its_fault(url: &str) {
    let rig = Rig::new().await;
    let yaml = r#"
params: { least: 2 }
x-fill: &fill |
  drop table if exists checked; create table checked (id int, code varchar(9), amount int, seen timestamp null);
  insert into checked values (1, 'AB', 5, '$[yyyy-MM-dd HH:mm:ss-1/24]'), (2, 'CD', 10, '$[yyyy-MM-dd-9] 00:00:00'),
    (3, 'ab', -1, '$[yyyy-MM-dd-3] 00:00:00'), (3, null, 11, null), (4, null, null, null)
x-checks: &checks
  - not_null: [id, code]
  - unique: id
  - unique: code
  - row_count: { min: "${least}", max: 2 }
  - range: { column: amount, min: 0, max: 10.5 }
  - pattern: { column: code, regex: "^[A-Z]{2}$" }
  - fresh: { column: seen, within: 2h }
  - same_as: { source: local, table: checked, columns: [code, id], where: id < 3 }
tasks:
  fill: { sql: { source: db, query: *fill } }
  copy: { sql: { source: local, query: *fill } }
  good: { needs: [fill, copy], outputs: failed, quality: { source: db, table: checked, where: "id <= ${least} -- fine", checks: *checks } }
  warns: { needs: [fill, copy], outputs: [failed, report], quality: { source: db, table: checked, where: id > 2, on_fail: warn, checks: *checks } }
  blocks: { needs: fill, quality: { source: db, table: checked, checks: { sql: select count(*) from checked where amount < 0 } } }
  typo: { needs: fill, quality: { source: db, table: checked, checks: { not_null: cod } } }
"#;
    let run = rig.run(&on(url, yaml)).await;
    assert_eq!(run.shown_outputs("good").await, "failed=0");
    let report = &run.outputs("warns").await["report"];
    let expected = [
        "rows where code is NULL: 2",
        "values of id that repeat: 1",
        "the number of rows is 3, and must be at most 2",
        "rows where amount is out of range: 2",
        "rows where code does not match: 1",
        "which is over 2h old",
        "its 3 rows differ from the 2 of checked",
    ];
    assert_eq!(report.lines().count(), expected.len(), "{report}");
    report.lines().zip(expected).for_each(|(line, words)| assert_contains(line, words));
    assert_contains(run.error("blocks").await, "is 1, and must be at most 0");
    assert_contains(run.error("typo").await, "cod");
}

async fn calls(url: &str, definition: &str) {
    let yaml = format!(
        r#"params: {{ word: "it's" }}
tasks:
  make: {{ sql: {{ source: db, query: "drop procedure if exists twice; {definition}" }} }}
  call: {{ needs: make, outputs: [count, said], procedure: {{ source: db, name: twice, args: ["${{word}}", {{ in: 21, out: count }}, {{ out: said }}] }} }}
  local: {{ procedure: {{ source: local, name: twice }} }}"#
    );
    let rig = Rig::new().await;
    rig.write("local.db", "");
    let run = rig.run(&on(url, &yaml)).await;
    assert_eq!(run.shown_outputs("call").await, "count=42 said=it'sit's");
    assert_contains(run.error("local").await, "SQLite has no stored procedures");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_procedure_takes_and_gives_values() {
    let postgres = "create procedure twice(w text, inout n int, out s text) language plpgsql as $$ begin n := n * 2; s := w || w; end $$";
    calls(&server("WORKCHAIN_TEST_POSTGRES"), postgres).await;
    calls(&server("WORKCHAIN_TEST_MYSQL"), "create procedure twice(w text, inout n int, out s text) begin set n = n * 2; set s = concat(w, w); end").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_gives_every_type_as_it_writes_it_however_many_rows() {
    let yaml = r#"
tasks:
  types: { outputs: [a, b, c, d, e], sql: { source: db, query: "select 1.10 a, true b, array[1, 2] c, '{\"x\": 1}'::jsonb d, '1 day'::interval e" } }
  many: { outputs: half, sql: { source: db, query: "select n, n::numeric(9, 1) half from generate_series(1, 5000) n" } }
  zoned: { outputs: [t, r], sql: { source: db, query: "set time zone 'Asia/Tokyo'; select timestamptz '${system.biz.curdate}' t, row(n, 2) r from generate_series(1, 2000) n" } }
  changed: { outputs: d, sql: { source: db, query: "create temp table t (d date); insert into t select date '2026-01-02' from generate_series(1, 2000) returning d" } }
  make: { sql: { source: db, query: "create or replace procedure mixed(inout a int, out b int) language sql as 'select a, a * 100'" } }
  mixed: { needs: make, outputs: b, procedure: { source: db, name: mixed, args: [7, { out: b }] } }
"#;
    let rig = Rig::new().await;
    let run = rig.run(&on(&server("WORKCHAIN_TEST_POSTGRES"), yaml)).await;
    let zoned = run.outputs("zoned").await;
    assert!(
        zoned["t"].matches(" 00:00:00+09").count() == 2000
            && zoned["r"].ends_with(r#""(2000,2)"]"#)
    );
    assert_eq!(run.outputs("changed").await["d"].matches("2026-01-02").count(), 2000);
    assert_contains(run.error("mixed").await, "gives back (a, b)");
    assert_eq!(run.shown_outputs("types").await, r#"a=1.10 b=true c={1,2} d={"x": 1} e=1 day"#);
    assert_eq!(
        run.outputs("many").await["half"],
        serde_json::Value::from_iter((1..=5000).map(|n| format!("{n}.0"))).to_string()
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_refused_login_or_certificate_is_named_and_no_password_is() {
    let (rig, postgres, authority) =
        (Rig::new().await, server("WORKCHAIN_TEST_POSTGRES"), server("WORKCHAIN_TEST_AUTHORITY"));
    rig.write("password", "p@ss/word\n");
    let by_name = postgres.replace("127.0.0.1", "localhost");
    for (url, refusal) in [
        (postgres.replace("p%40ss%2Fword", "${password}"), None),
        (format!("{postgres}?sslmode=require"), None),
        (format!("{postgres}?sslmode=verify-ca&sslrootcert={authority}"), None),
        (format!("{by_name}?sslmode=verify-full&sslrootcert={authority}"), None),
        (
            format!("{postgres}?sslmode=verify-full&sslrootcert={authority}"),
            Some("not valid for name"),
        ),
        (format!("{by_name}?sslmode=verify-full"), Some("certificate")),
        (postgres.replace("word", "wrong"), Some("password authentication failed")),
        (server("WORKCHAIN_TEST_MYSQL").replace("word", "wrong"), Some("Access denied")),
    ] {
        let yaml = "secrets: { password: { file: password } }\ntasks: { a: { sql: { source: db, query: select 1 } } }";
        let task = rig.run(&on(&url, yaml)).await.task("a").await;
        assert_eq!(task.error().is_some(), refusal.is_some(), "{url}: {task:?}");
        assert_contains(task.error().unwrap_or_default(), refusal.unwrap_or_default());
        assert!(!task.error().unwrap_or_default().contains("wrong"));
    }
}

#[tokio::test]
async fn a_range_compares_numbers_that_sqlite_keeps_as_text() {
    let yaml = r#"
tasks:
  fill: { sql: { source: db, query: "create table t (n text); insert into t values ('100'), ('2000'), ('9'), ('9.5'), ('n/a'), (null)" } }
  check: { needs: fill, quality: { source: db, table: t, checks: { range: { column: n, max: 95 } } } }
"#;
    let rig = Rig::new().await;
    assert_eq!(
        rig.run(&on("app.db", yaml)).await.error("check").await,
        "rows where n is out of range: 3"
    );
}

#[tokio::test]
async fn on_sqlite_a_price_is_a_number_and_a_code_is_text() {
    let rig = Rig::new().await;
    let yaml = "params: { v: }\nsources: { db: ':memory:' }\ntasks: { a: { sql: { source: db, query: 'select typeof(max(${v}, 0)) as t' }, outputs: t } }";
    for (value, expected) in [
        ("10.50", "real"),
        ("10.00", "real"),
        ("10.5", "real"),
        ("100", "integer"),
        ("007", "text"),
        ("10.", "text"),
    ] {
        assert_eq!(
            rig.run_with(yaml, &[("v", value)]).await.outputs("a").await["t"],
            expected,
            "{value}"
        );
    }
}

async fn lists_and_null_keep_their_shape(url: &str) {
    let rig = Rig::new().await;
    let yaml = r#"
params: { v: 1.10, lines: "a\nb", commas: "1,2", typed: [1, 3] }
tasks:
  make:
    sql:
      source: db
      query: |
        drop table if exists shaped; create table shaped (id int, v varchar(99), n decimal(5, 1));
        insert into shaped values (1, ${v}, 1), (2, '${lines}', 1), (3, '[1,2]', 1), (4, null, 1)
  some: { needs: make, outputs: ids, sql: { source: db, query: "select id as ids from shaped where id > 2" } }
  none: { needs: make, outputs: empty, sql: { source: db, query: "select id as empty from shaped where id > 9" } }
  nothing: { needs: make, outputs: nil, sql: { source: db, query: "select v as nil from shaped where id = 4" } }
  counts:
    needs: [some, none, nothing]
    outputs: [a, b, c, d, e, f, g]
    sql:
      source: db
      query: |
        select (select sum(id) from shaped where id in (${ids})) as a, (select count(*) from shaped where id in (${empty})) as b,
          (select count(*) from shaped where id not in ( ${empty} )) as c, (select sum(id) from shaped where id in (${typed}, 4)) as d,
          (select count(*) from shaped where coalesce(${nil}, v) is null) as e, (select v from shaped where v = ${v}) as f,
          (select count(*) from shaped having sum(n) > ${v}) as g
  each:
    needs: make
    outputs: seen
    for_each:
      items: [2, 3, 4]
      tasks:
        one: { outputs: v, sql: { source: db, query: "select v from shaped where id = ${item}" } }
        over: { needs: one, outputs: seen, for_each: { items: "${v}", do: { sql: { source: db, query: "select 'x' as seen" }, outputs: seen } } }
  equals: { needs: some, sql: { source: db, query: "select 1 from shaped where id = ${ids}" } }
  commas: { needs: make, sql: { source: db, query: "select 1 from shaped where id in (${commas})" } }
  empty-day: { needs: make, quality: { source: db, table: shaped, where: id > 9, checks: { not_null: v } } }
"#;
    let run = rig.run(&on(url, yaml)).await;
    assert_eq!(run.shown_outputs("counts").await, "a=7 b=0 c=4 d=8 e=1 f=1.10 g=4");
    assert_eq!(run.shown_outputs("each").await, r#"seen=[["x"],["x"],["x"]]"#);
    assert_contains(run.error("equals").await, "write `in (${name})`");
    assert_contains(run.error("commas").await, "is one value, and not a list");
    assert_contains(run.log("empty-day").await, "no row was checked");
}

#[tokio::test]
async fn a_mistyped_sqlite_file_or_column_is_an_error() {
    let rig = Rig::new().await;
    let yaml = r#"
sources: { typo: shpo.db, new: { url: new.db, create: true } }
tasks:
  file: { sql: { source: typo, query: select 1 } }
  check: { quality: { source: typo, table: sqlite_master, checks: { not_null: name } } }
  column: { sql: { source: new, query: 'select "amout" from sqlite_master' } }
"#;
    let run = rig.run(yaml).await;
    assert_contains(
        run.error("file").await,
        "shpo.db; if it is to be made, give the source `create: true`",
    );
    assert_contains(run.error("check").await, "there is no file");
    assert_contains(run.error("column").await, "no such column");
    assert!(!rig.folder.path().join("shpo.db").exists());
}
