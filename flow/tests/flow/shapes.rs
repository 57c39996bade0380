//! Lists, objects and patterns, from the task that makes them to the one that uses them.

use crate::support::*;

#[tokio::test]
async fn the_parts_of_a_list_or_an_object_can_be_named() {
    let rig = Rig::new().await;
    let yaml = r#"
params: { day: 7, hosts: [{ name: a, ports: [80, 443] }], first: "${hosts.0}" }
tasks:
  each:
    for_each:
      items: [{ src: a, n: 1.10 }, { src: "b-${day}", n: 2 }]
      parallel: 1
      do: { command: [sh, -c, 'echo "$0" >> seen', "${item.src} ${item.n}"] }
  deep: { command: [echo, "${first.name} ${hosts.0.ports.1}"] }
  typo: { command: [echo, "${first.nmae}"] }
  ask: { switch: [{ if: 'hosts | length == 1 and first.ports[0] | int == 80 and "44" not in first.ports', then: [] }] }
"#;
    let run = rig.run(yaml).await;
    assert_eq!(
        (rig.read("seen"), run.log("deep").await),
        ("a 1.10\nb-7 2\n".into(), "a 443\n".into())
    );
    assert_contains(run.error("typo").await, "`first` has no part `nmae`; did you mean `name`?");
    assert_eq!(run.task("ask").await.state(), State::Succeeded);
}

#[tokio::test]
async fn a_shape_passes_through_nested_tasks_and_into_json() {
    let (rig, web) = (Rig::new().await, Web::new(&["200"]));
    rig.write("part.yaml", "params: { one: }\ntasks: { a: { outputs: n, for_each: { items: '${one}', do: { shell: 'n=(x \"$item\")', outputs: n } } } }");
    let yaml = r#"
params: { url: }
tasks:
  make: { shell: 'echo ''{"one": "[1]", "none": null, "wide": [12345678901234567890123]}'' > "$WORKCHAIN_OUTPUT"', outputs: [one, none, wide] }
  held: { needs: make, workflow: part.yaml, outputs: n }
  send: { needs: held, http: { url: "${url}", json: { n: "${n}", none: "${none}", one: "${one}", text: "<${n}>", wide: "${wide}" } } }
"#;
    rig.run_with(yaml, &[("url", &web.url)]).await.succeeded().await;
    let body = r#"{"n":[["x","[1]"]],"none":null,"one":"[1]","text":"<[[\"x\",\"[1]\"]]>","wide":[12345678901234567890123]}"#;
    assert_contains(&web.requests()[0], body);
}

#[tokio::test]
async fn a_task_can_name_whose_output_it_means() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  new: { shell: rows=10, outputs: rows }
  old-rows: { shell: rows=0, outputs: rows }
  between: { needs: old-rows, shell: "true" }
  both: { needs: [new, between], command: [echo, "${new.rows} ${old-rows.rows}"] }
  ask: { needs: [new, between], switch: [{ if: new.rows | int == 10, then: [] }] }
  each: { needs: [new, between], for_each: { items: a, do: { params: { n: "${new.rows}" }, shell: 'echo $n' } } }
"#;
    let run = rig.run(yaml).await.succeeded().await;
    assert_eq!([run.log("both").await, run.log("each[a]/do").await], ["10 0\n", "10\n"]);
}

#[tokio::test]
async fn a_pattern_matches_files_and_a_value_stays_literal() {
    let rig = Rig::new().await;
    ["in/b.mov", "in/a b.mov", "in/.hidden.mov", "in/c.txt", "[x]/d.mov"]
        .iter()
        .for_each(|name| drop(rig.write(name, "")));
    let each = |items: &str| {
        format!("{{ outputs: x, for_each: {{ {items}, do: {{ shell: x=$item, outputs: x }} }} }}")
    };
    let yaml = format!(
        "params: {{ star: 'in/*.mov', odd: '[x]' }}
tasks:
  plain: {}
  within: {}
  value: {}
  text: {}
  none: {}
  gone: {}
  off: {}
  wait: {{ wait: {{ file: 'in/*.csv' }} }}
  literal: {{ wait: {{ file: '${{star}}' }} }}",
        each("items: ./in/*.mov"),
        each("items: '${odd}/?.mov'"),
        each("items: '${star}'"),
        each("items: ['why?', 'https://h/a?b', 'select * from t.a']"),
        each("items: in/*.avi"),
        each("items: out/*.avi"),
        each("items: in/*.mov, patterns: false"),
    );
    let run = rig.run(&yaml).await;
    for (task, items) in [
        ("plain", r#"["in/a b.mov","in/b.mov"]"#),
        ("within", r#"["[x]/d.mov"]"#),
        ("value", r#"["in/*.mov"]"#),
        ("text", r#"["why?","https://h/a?b","select * from t.a"]"#),
        ("none", "[]"),
        ("off", r#"["in/*.mov"]"#),
    ] {
        assert_eq!(run.outputs(task).await["x"], items, "{task}");
    }
    assert_contains(run.error("gone").await, "out of `out/*.avi` does not exist");
    assert_eq!(run.task("wait").await.state(), State::Enqueued);
    rig.write("in/new.csv", "");
    rig.pass(10).await;
    assert_eq!(
        [run.task("wait").await.state(), run.task("literal").await.state()],
        [State::Succeeded, State::Enqueued]
    );
}

#[tokio::test]
async fn after_a_retry_a_task_sees_the_new_value_of_an_ancestor() {
    let rig = Rig::new().await;
    let yaml = r#"
tasks:
  flaky: { shell: test -e ready }
  count: { needs: flaky, when: all-finished, shell: 'n=$(ls | wc -l)', outputs: n }
  between: { needs: [count, flaky], when: all-finished, shell: "true" }
  last: { needs: [between, flaky], when: all-finished, shell: 'echo $n >> seen' }
"#;
    let run = rig.run(yaml).await;
    rig.write("ready", "");
    rig.queue.retry(run.id).await.unwrap();
    rig.queue.drain().await.unwrap();
    assert_eq!(rig.read("seen"), "1\n3\n");
}

#[tokio::test]
async fn a_word_is_no_number_in_sql_and_a_decimal_is_one_beside_arithmetic() {
    let rig = Rig::new().await;
    let query = |filter: &str| {
        let sql =
            format!("with t(amount) as (values (2.5)) select count(*) n from t where {filter}");
        format!("{{ sql: {{ source: db, query: '{sql}' }}, outputs: n }}")
    };
    let [a, b, c] = ["${col} > 2", "${col}*2 = 5", "amount*1 = ${dec}"].map(query);
    let head = "params: { col: amount, dec: '2.50' }\nsources: { db: 'sqlite::memory:' }";
    let run = rig.run(&format!("{head}\ntasks:\n  a: {a}\n  b: {b}\n  c: {c}")).await;
    assert_contains(run.error("a").await, "cannot name a column");
    assert_contains(run.error("b").await, "cannot name a column");
    assert_eq!(run.outputs("c").await["n"], "1");
}
