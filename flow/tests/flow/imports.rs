//! Exports of Apache DolphinScheduler, converted, loaded and run.

use serde_json::{Value, json};
use workchain_flow::{Imported, NoteKind};

use crate::support::*;

const AWKWARD: &str = r#"it's "a" $(exit 1) {x} \n"#;

fn param(name: &str, value: &str) -> Value {
    json!({ "prop": name, "value": value, "direct": "IN", "type": "VARCHAR" })
}

fn output(name: &str) -> Value {
    json!({ "prop": name, "value": "", "direct": "OUT", "type": "VARCHAR" })
}

/// Its code is its place from 1. `parents` are codes.
fn task(name: &str, task_type: &str, parents: &[u64], params: Value) -> Value {
    json!({ "name": name, "taskType": task_type, "taskParams": params, "parents": parents, "flag": "YES" })
}

fn shell(name: &str, parents: &[u64], script: &str) -> Value {
    task(name, "SHELL", parents, json!({ "rawScript": script }))
}

fn workflow(code: u64, name: &str, globals: &[Value], mut tasks: Vec<Value>) -> Value {
    let mut edges = Vec::new();
    for (task, code) in tasks.iter_mut().zip(1..) {
        task["code"] = json!(code);
        let parents = task["parents"].as_array().unwrap().iter().cloned().chain([json!(0)]);
        edges.extend(parents.map(|parent| json!({ "preTaskCode": parent, "postTaskCode": code })));
    }
    let definition =
        json!({ "code": code, "name": name, "globalParams": json!(globals).to_string() });
    json!({ "processDefinition": definition, "taskDefinitionList": tasks, "processTaskRelationList": edges })
}

/// Saves all, checks that each loads, and returns the first.
fn import(rig: &Rig, export: Value) -> Imported {
    let all = Flow::new().import(&export.to_string()).unwrap();
    let paths = Vec::from_iter(all.iter().map(|it| rig.write(&it.file_name, &it.text)));
    paths
        .iter()
        .for_each(|path| drop(Flow::new().load(path).unwrap_or_else(|error| panic!("{error}"))));
    all[0].clone()
}

fn refusals(imported: &Imported) -> Vec<String> {
    imported
        .notes
        .iter()
        .filter(|note| note.kind == NoteKind::NotConverted)
        .map(ToString::to_string)
        .collect()
}

#[tokio::test]
async fn scripts_read_their_placeholders_as_text_in_any_quotes() {
    let bash = "# it's ${v}\r\nfalse\r\nown=1\necho \"1 ${v}\" '2 ${v}' $'3 ${v}\\x21' \"$(echo '4 ${v}')\" ${own} $[1+2]\n\
                cat <<EOF\n5 '${v}'\nEOF\ncat <<'EOF'\nit's $own\nEOF\necho '6 ${a.b}' ${system.task.definition.name} $[yyyy-MM-dd HH]";
    let python = "from __future__ import annotations\n# it's\nown = 'x'\n\
                  print('1 {${v}}' \"!\", r'''2 \\d${v}''', f'3 {own}${v}', '4 {} ${n}'.format(own), ${n} * 2, len('${system.biz.date}'))";
    let tasks =
        vec![shell("sh", &[], bash), task("py", "PYTHON", &[], json!({ "rawScript": python }))];
    let rig = Rig::new().await;
    let imported = import(
        &rig,
        workflow(1, "w", &[param("v", "plain"), param("a.b", "dotted"), param("n", "21")], tasks),
    );
    let run = rig.run_with(&imported.text, &[("v", AWKWARD)]).await.succeeded().await;
    let log = run.log("sh").await.replace(AWKWARD, "V");
    assert!(log.starts_with("1 V 2 V 3 V! 4 V 1 3\n5 'V'\nit's $own\n6 dotted sh 20"), "{log}");
    assert_eq!(run.log("py").await.replace(AWKWARD, "V"), "1 {V}! 2 \\dV 3 xV 4 x 21 42 8\n");
}

#[tokio::test]
async fn a_script_keeps_its_own_variables_folder_and_quoting() {
    let script = r#"n=$((${n} + 1)); k=1; echo $n ${n} $((1<<k)) '${v}' $(ls | wc -l)
echo "`echo '${v}'`" "$(case a in a) echo '${v}';; esac)"
cat <<END
$(echo '${v}') it's
END
"#;
    let rig = Rig::new().await;
    let imported = import(
        &rig,
        workflow(1, "w", &[param("v", "V"), param("n", "4")], vec![shell("a", &[], script)]),
    );
    assert_eq!(rig.run(&imported.text).await.log("a").await, "5 4 2 V 0\nV V\nV it's\n");
    let run = rig.run_with(&imported.text, &[("n", "x[$(echo ran >&2)]")]).await;
    assert_eq!(run.log("a").await, "param_n is not a whole number\n");
}

#[tokio::test]
async fn outputs_choose_the_branch_of_a_switch() {
    let cases = json!([
        { "condition": "${rows} > 100 && ${region} === 'eu'", "nextNode": 3 },
        { "condition": "!(${rows} == 0) || \"${region}\" != \"eu\"", "nextNode": [4] },
    ]);
    let tasks = vec![
        task(
            "count",
            "SHELL",
            &[],
            json!({ "rawScript": "echo '#{setValue(rows=${given})}'", "localParams": [output("rows")] }),
        ),
        task(
            "choose",
            "SWITCH",
            &[1],
            json!({ "switchResult": { "dependTaskList": cases, "nextNode": "5" } }),
        ),
        shell("many", &[2], "true"),
        shell("some", &[2], "true"),
        shell("none", &[2], "true"),
        shell("always", &[2], "true"),
    ];
    let rig = Rig::new().await;
    let imported =
        import(&rig, workflow(1, "w", &[param("given", ""), param("region", "eu")], tasks));
    for (rows, chosen) in [("1000", "many"), ("99", "some"), ("0", "none")] {
        let states = rig.run_with(&imported.text, &[("given", rows)]).await.states().await;
        assert_eq!(
            (states.matches("skipped").count(), states.contains(&format!("{chosen}:succeeded"))),
            (2, true),
            "{states}"
        );
        assert_contains(states, "always:succeeded");
    }
}

#[tokio::test]
async fn a_task_beside_conditions_does_not_run_after_the_failure_that_they_ask_about() {
    let leaves = json!([{ "depTaskCode": 1, "status": "FAILURE" }]);
    let dependence = json!({ "relation": "AND", "dependTaskList": [{ "relation": "AND", "dependItemList": leaves }] });
    let conditions = json!({ "dependence": dependence, "conditionResult": { "successNode": [3], "failedNode": [] } });
    let tasks = vec![
        shell("a", &[], "false"),
        task("judge", "CONDITIONS", &[1], conditions),
        shell("mend", &[2], "true"),
        shell("next", &[1], "true"),
    ];
    let rig = Rig::new().await;
    let imported = import(&rig, workflow(1, "w", &[], tasks));
    let states = rig.run(&imported.text).await.states().await;
    assert_contains(&states, "mend:succeeded");
    assert_contains(&states, "next:failed");
}

#[tokio::test]
async fn conditions_follow_how_tasks_ended_and_a_failure_before_them_is_excused() {
    let leaves = json!([{ "depTaskCode": 1, "status": "SUCCESS" }, { "depTaskCode": 2, "status": "FAILURE" }]);
    let dependence = json!({ "relation": "AND", "dependTaskList": [{ "relation": "AND", "dependItemList": leaves }] });
    let tasks = vec![
        shell("a", &[], "true"),
        shell("b's", &[], "exit ${code}"),
        task(
            "judge",
            "CONDITIONS",
            &[1, 2],
            json!({ "dependence": dependence, "conditionResult": { "successNode": [4], "failedNode": [5] } }),
        ),
        shell("yes", &[3], "true"),
        shell("no", &[3], "true"),
    ];
    let rig = Rig::new().await;
    let imported = import(&rig, workflow(1, "w", &[param("code", "0")], tasks));
    for (code, states) in [("1", "yes:succeeded no:skipped"), ("0", "yes:skipped no:succeeded")] {
        assert_contains(
            rig.run_with(&imported.text, &[("code", code)]).await.succeeded().await.states().await,
            states,
        );
    }
    let typo =
        rig.write("typo.yaml", &imported.text.replace(r#"succeeded("a")"#, r#"succeeded("c")"#));
    assert_contains(
        Flow::new().load(typo).unwrap_err().to_string(),
        "`judge` does not need a task `c`",
    );
}

#[tokio::test]
async fn sub_workflows_lists_and_dependents_name_the_other_workflows() {
    let leaf = |task: u64, window: &str| json!({ "definitionCode": 20, "depTaskCode": task, "dateValue": window });
    let lists = json!([{ "name": "x", "value": "a, b", "separator": "," }, { "name": "y", "value": "${ys}", "separator": ";" }]);
    let tasks = vec![
        task("one", "SUB_PROCESS", &[], json!({ "processDefinitionCode": 20 })),
        task(
            "all",
            "DYNAMIC",
            &[1],
            json!({ "processDefinitionCode": 20, "listParameters": lists, "degreeOfParallelism": 1 }),
        ),
        task(
            "after",
            "DEPENDENT",
            &[2],
            json!({ "dependence": { "dependTaskList": [{ "dependItemList": [leaf(1, "today"), leaf(0, "currentHour")] }] } }),
        ),
        shell("last", &[3], "echo ${made} >> ${seen}"),
    ];
    let inner = task(
        "say",
        "SHELL",
        &[],
        json!({ "rawScript": "echo ${x}${y} >> ${seen}; echo '#{setValue(made=yes)}'", "localParams": [output("made")] }),
    );
    let rig = Rig::new().await;
    let seen = param("seen", &rig.write("seen", "").to_string_lossy());
    let export = json!([
        workflow(10, "outer", &[param("x", "0"), param("ys", "1;2"), seen], tasks),
        workflow(20, "../inner one", &[output("made")], vec![inner]),
    ]);
    // As the versions from 3.3 on write it.
    let renamed =
        export.to_string().replace("process", "workflow").replace("SUB_PROCESS", "SUB_WORKFLOW");
    let imported = import(&rig, export);
    assert_eq!(Flow::new().import(&format!("\u{feff}{renamed}")).unwrap()[0].text, imported.text);
    assert!(imported.notes.is_empty(), "{:?}", imported.notes);
    let run = rig.run(&imported.text).await;
    assert_eq!(rig.read("seen"), "0\na1\na2\nb1\nb2\n");
    rig.run_with(&rig.read("inner-one.yaml"), &[("seen", "elsewhere")]).await.succeeded().await;
    rig.pass(20).await;
    run.succeeded().await;
    assert!(rig.read("seen").ends_with("\nyes\n"));
}

#[tokio::test]
async fn the_schedule_and_each_tasks_policy_are_kept_or_named() {
    let mut first = shell("a", &[], "true");
    let policy = json!({
        "failRetryTimes": 2, "failRetryInterval": 5, "timeoutFlag": "OPEN", "timeoutNotifyStrategy": "FAILED", "timeout": 30,
        "delayTime": "1", "workerGroup": "gpu", "taskGroupId": 7, "taskPriority": "HIGH", "environmentCode": 9, "cpuQuota": 50,
    });
    first.as_object_mut().unwrap().extend(policy.as_object().unwrap().clone());
    first["taskParams"]["resourceList"] =
        json!([{ "resourceName": "file:/ds/default/resources/lib/../a.sh" }]);
    first["taskParams"]["novelty"] = json!("x");
    let mut export = workflow(1, "w", &[], vec![first]);
    export["processDefinition"]["executionType"] = json!("SERIAL_WAIT");
    export["schedule"] = json!({ "crontab": "0 30 2 ? * 2-6 2030", "timezoneId": "Asia/Shanghai", "startTime": "2024-06-01 00:00:00", "failureStrategy": "END", "warningType": "FAILURE", "warningGroupId": 4 });
    let rig = Rig::new().await;
    let text = import(&rig, export.clone()).text;
    for words in [
        "cron: 30 2 * * mon-fri\n  end: 2030-12-31 23:59:59\n  missed: all\n  overlap: wait\n  start: 2030-01-01 00:00:00\n  zone: Asia/Shanghai\nfail_fast: true",
        "retries: 2\n    backoff:\n      grow: fixed\n      wait: 5m\n    delay: 1m\n    priority: 1\n    group: gpu\n    key: task-group-7",
        "timeout: 30m",
        "from: resources/lib/a.sh",
        "# to map: a: give the variables of the environment 9",
        "# to map: add `alerts` for the alert group 4",
        "# differs: a: its CPU and memory are not limited",
        "# differs: a: these are not carried over: `novelty`",
    ] {
        assert_contains(&text, words);
    }
    for (quartz, cron) in [("0 0 0 LW * ?", "0 0 LW * *"), ("0 0 0 ? * 6#3", "0 0 * * fri#3")] {
        let mut export = export.clone();
        export["schedule"]["crontab"] = json!(quartz);
        let imported = import(&rig, export);
        assert!(refusals(&imported).is_empty(), "{}", imported.text);
        assert_contains(&imported.text, cron);
    }
    for (key, value, words) in [
        ("crontab", "0 0 0 1,15W * ?", "`1,15w`, a list with"),
        ("timezoneId", "Nowhere", "no time zone"),
    ] {
        let mut export = export.clone();
        export["schedule"][key] = json!(value);
        let imported = import(&rig, export);
        assert!(
            refusals(&imported)[0].contains(words) && !imported.text.contains("\nschedule:"),
            "{}",
            imported.text
        );
    }
}

#[tokio::test]
async fn what_cannot_be_converted_is_named_kept_and_fails_when_run() {
    let sql = |kind: &str, sql: &str| json!({ "type": kind, "datasource": 1, "sql": sql });
    let or = json!({ "relation": "OR", "dependTaskList": [{}, {}] });
    let cases = [
        (
            "SQOOP",
            json!({ "jobName": "kept", "password": "hunter2" }),
            "no counterpart of the type SQOOP",
        ),
        ("SQL", sql("ORACLE", "select 1"), "of the type ORACLE"),
        ("SQL", sql("MYSQL", "select * from !{v}"), "`!{...}`"),
        ("SQL", sql("MYSQL", "begin; select 1"), "never ends"),
        ("SHELL", json!({ "rawScript": "cat <<'E'\n${v}\nE" }), "quoted here-document"),
        ("SHELL", json!({ "rawScript": "echo {1..${v}}" }), "range in braces"),
        ("SHELL", json!({ "rawScript": "echo ${db_${v}}" }), "in another's name"),
        (
            "SQL",
            json!({ "type": "MYSQL", "datasource": 1, "sqlType": "0", "sql": "select 1; delete from t" }),
            "only the first",
        ),
        ("SQOOP", json!({ "customShell": "sqoop --password hunter2" }), "SQOOP"),
        ("PYTHON", json!({ "rawScript": "table_${v} = 1" }), "part of a word"),
        (
            "SWITCH",
            json!({ "switchResult": { "dependTaskList": [{ "condition": "${v}.length > 1" }] } }),
            "more than comparisons",
        ),
        ("DEPENDENT", json!({ "dependence": or }), "one of several runs"),
        ("SUB_PROCESS", json!({ "processDefinitionCode": 1 }), "holds its own workflow"),
        (
            "HIVECLI",
            json!({ "hiveSqlScript": "select 1", "hiveCliOptions": "--hiveconf d=`date`" }),
            "needs a shell",
        ),
        ("SHELL", Value::Null, "no `rawScript`"),
    ];
    let mut tasks = Vec::from_iter(
        cases.iter().zip(0..).map(|(case, n)| task(&format!("t{n}"), case.0, &[], case.1.clone())),
    );
    tasks.extend([shell("off", &[], "exit 1"), shell("off", &[16], "true")]);
    tasks[15]["flag"] = json!("NO");
    let rig = Rig::new().await;
    let imported =
        import(&rig, workflow(1, "w", &[param("v", "1"), param("bad name", "2")], tasks));
    assert_eq!(refusals(&imported).len(), cases.len() + 1, "{}", imported.text);
    assert!(imported.text.contains("jobName: kept") && !imported.text.contains("hunter2"));
    let run = rig.run(&imported.text).await;
    for (case, n) in cases.iter().zip(0..) {
        assert_contains(run.error(&format!("t{n}")).await, case.2);
    }
    assert_contains(run.states().await, "off:succeeded off-2:succeeded");
}

#[tokio::test]
async fn every_other_type_has_its_counterpart() {
    let (jar, namespace) =
        (json!({ "resourceName": "a.jar" }), r#"{"name":"etl","cluster":"lab"}"#);
    let rule = json!({ "src_connector_type": 0, "src_datasource_id": 1, "src_table": "t", "src_field": "c", "comparison_type": 1, "comparison_name": "0", "check_type": "1", "operator": "3", "threshold": "0", "failure_strategy": "1" });
    let cases = [
        (
            "SQL",
            json!({ "type": "MYSQL", "datasource": 1, "preStatements": ["set a = 1 -- x"], "sql": "select \"${v}\";" }),
            "set a = 1 -- x\n        ;\n        select '${v}';",
        ),
        (
            "SQL",
            json!({ "type": "HIVE", "datasource": 2, "sql": "select '$[yyyyMMdd]'" }),
            "url: jdbc:hive2://hive-2.invalid",
        ),
        (
            "PROCEDURE",
            json!({ "type": "POSTGRESQL", "datasource": 3, "method": "{call close(${v}, 'x', ${n})}", "localParams": [output("n")] }),
            "- { out: n }",
        ),
        ("DATA_QUALITY", json!({ "ruleId": 1, "ruleInputParameter": rule }), "c is null"),
        (
            "HTTP",
            json!({ "url": "http://h/${v}", "httpMethod": "POST", "httpParams": [{ "prop": "k", "value": "${v}", "httpParametersType": "BODY" }], "connectTimeout": 1500 }),
            "timeout: 2s",
        ),
        (
            "JAVA",
            json!({ "runType": "JAR", "mainJar": jar, "mainArgs": "--day $[yyyy-MM-dd HH] 'a b'" }),
            "args: [--day, '$[yyyy-MM-dd HH]', a b]",
        ),
        (
            "SPARK",
            json!({ "deployMode": "cluster", "mainJar": jar, "driverMemory": "1G", "others": "--conf spark.driver.memory=2G --verbose" }),
            "spark.driver.memory: 2G",
        ),
        (
            "FLINK_STREAM",
            json!({ "programType": "JAVA", "mainJar": jar, "mainClass": "Job", "parallelism": 2 }),
            "parallelism: '2'",
        ),
        (
            "K8S",
            json!({ "image": "busybox", "namespace": namespace, "command": "[\"echo\"]", "minMemorySpace": 64, "pullSecret": "s" }),
            "memory: 64Mi",
        ),
        (
            "KUBEFLOW",
            json!({ "yamlContent": "apiVersion: kubeflow.org/v1\nkind: TFJob\nmetadata: { name: fixed }" }),
            "kind: TFJob",
        ),
        (
            "EMR",
            json!({ "programType": "ADD_JOB_FLOW_STEPS", "stepsDefineJson": r#"{"JobFlowId": "j-1", "Steps": [{"Name": "s"}]}"# }),
            "cluster_id: j-1",
        ),
        (
            "SEATUNNEL",
            json!({ "useCustom": true, "rawScript": "sink { t = \"${table_name}\" }" }),
            "$${table_name}",
        ),
        (
            "ZEPPELIN",
            json!({ "restEndpoint": "http://h", "noteId": "N", "username": "me", "password": "hunter2" }),
            "password: ${ZEPPELIN_PASSWORD}",
        ),
        (
            "HIVECLI",
            json!({ "hiveCliTaskExecutionType": "FILE", "resourceList": [{ "id": 5 }] }),
            "file: resource-5",
        ),
        (
            "DATAX",
            json!({ "customConfig": 1, "json": r#"{"job": {"content": "${v}"}}"#, "xmx": 2 }),
            "jvm: [-Xmx2g]",
        ),
        (
            "JUPYTER",
            json!({ "inputNotePath": "a.ipynb", "parameters": r#"{"n": "2"}"#, "executionTimeout": "9" }),
            "options: [--execution-timeout=9]",
        ),
        (
            "MLFLOW",
            json!({ "mlflowJobType": "CustomProject", "mlflowProjectRepository": "p", "params": "-P a=1" }),
            "options: [-P, a=1]",
        ),
        (
            "DVC",
            json!({ "dvcTaskType": "Download", "dvcRepository": "r", "dvcDataLocation": "d" }),
            "download: d",
        ),
    ];
    let tasks = cases.iter().map(|case| task(case.0, case.0, &[], case.1.clone())).collect();
    let imported = import(&Rig::new().await, workflow(1, "w", &[param("v", "1")], tasks));
    assert!(
        refusals(&imported).is_empty() && !imported.text.contains("hunter2"),
        "{}",
        imported.text
    );
    cases.iter().for_each(|case| assert_contains(&imported.text, case.2));
}

#[tokio::test]
async fn an_answer_of_the_api_is_imported_and_says_what_it_lacks() {
    let rig = Rig::new().await;
    let by_id = json!({ "rawScript": "sh load.sh", "resourceList": [{ "id": 7 }] });
    let data = workflow(1, "w", &[param("home", "$HOME/a")], vec![task("a", "SHELL", &[], by_id)]);
    let imported = import(&rig, json!({ "code": 0, "msg": "success", "data": data }));
    assert_contains(&imported.text, "without its schedule");
    assert_contains(&imported.text, "only the number of the resource 7");
    assert!(imported.notes.iter().all(|note| note.kind != NoteKind::NotConverted));

    let mut data = workflow(1, "w", &[], vec![shell("a", &[], "true")]);
    data["schedule"] = json!({ "crontab": "0 0 1 * * ? *", "missedFirePolicy": "FIRE_ONCE_NOW" });
    assert_contains(import(&rig, data).text, "missed: latest");
    let refusal =
        Flow::new().import(r#"{ "code": 50003, "msg": "no such workflow", "data": null }"#);
    assert_contains(refusal.unwrap_err().to_string(), "no such workflow");
}

#[tokio::test]
async fn an_offset_in_days_on_a_format_with_no_day_keeps_its_meaning() {
    let rig = Rig::new().await;
    let tasks = vec![shell("a", &[], "echo $[HH-1] $[yyyyMM-1]")];
    let imported = import(&rig, workflow(1, "w", &[], tasks));
    assert_contains(&imported.text, "$[HH-(1)*24/24]");
    assert_contains(&imported.text, "$[yyyyMM-(1)*24/24]");
    rig.run(&imported.text).await.succeeded().await;
}
