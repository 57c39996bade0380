//! What is reported before anything runs.

use workchain_flow::Error;

use crate::support::*;

fn load(files: &[(&str, &str)]) -> Result<workchain_flow::Workflow, Error> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    Flow::new().load(folder.path().join(files[0].0))
}

fn refusal(yaml: &str) -> String {
    load(&[("w.yaml", yaml)]).expect_err(yaml).to_string()
}

#[test]
fn a_mistake_in_a_trigger_or_in_one_of_several_schedules_is_shown_with_its_line() {
    for (keys, line, words) in [
        ("triggers:\n  watch:\n    - in\n    - 'in/${day}'", 4, "before there is a run"),
        ("triggers:\n  watch: 'in/*.{a,b}'", 2, "no choices in braces"),
        ("triggers:\n  webhook:\n    secret: 'open sesame'", 3, "not written in the file"),
        ("triggers:\n  webhook:\n    limit: 1MB", 3, "`secret` is missing"),
        ("triggers:\n  webhook:\n    secret: S\n    limit: 1GB", 4, "not a size"),
        ("triggers:\n  boot: true", 2, "unknown key `boot`"),
        ("schedule:\n  - '@daily'\n  - 61 * * * *", 3, "61"),
        ("schedule:\n  - '@daily'\n  - cron: '@daily'\n    zone: Mars", 4, "no time zone"),
        ("schedule:\n  cron: '@daily'\n  params: { mode: x }", 3, "no parameter `mode`"),
    ] {
        let shown = refusal(&format!("{keys}\ntasks: {{ a: {{ shell: x }} }}"));
        assert_contains(&shown, &format!("w.yaml:{line}:"));
        assert_contains(&shown, words);
    }
}

#[test]
fn a_mistake_is_shown_with_its_file_and_line_underlined_and_the_nearest_name() {
    let shown =
        refusal("params: { region: eu }\ntasks:\n  größe:\n    command: [echo, \"é ${regoin}\"]\n");
    assert_contains(&shown, "w.yaml:4:24");
    let expected = [
        "error: `regoin` is not defined",
        "  |",
        "4 |     command: [echo, \"é ${regoin}\"]",
        "  |                        ^^^^^^^^^",
        "  |",
        "  = help: did you mean `region`?",
    ];
    assert_eq!(shown.lines().filter(|line| !line.contains("-->")).collect::<Vec<_>>(), expected);
}

#[test]
fn each_kind_of_mistake_names_its_cause() {
    for (tasks, words) in [
        ("a: { shell: x, retrys: 1 }", "did you mean `retries`?"),
        ("a: { shel: x }", "did you mean `shell`?"),
        ("a: { retries: 1 }", "this has no type"),
        ("a: { shell: x, python: y }", "two types"),
        ("a: echo hi", "write `{ shell: echo hi }`"),
        ("a: { shell: x }, a: { shell: y }", "`a` is given twice"),
        ("a: { shell: x, on_interrupt: fail, on-interrupt: rerun }", "given twice"),
        ("fetch: { shell: x }, b: { shell: x, needs: fetsh }", "did you mean `fetch`?"),
        (
            "a: { shell: x, needs: c }, b: { shell: x, needs: a }, c: { shell: x, needs: b }",
            "a -> c -> b -> a",
        ),
        ("a: { shell: x, needs: a }", "cycle: a -> a"),
        ("a: { shell: x, timeout: 30 }", "`30s`"),
        ("a: { shell: x, timeout: 0s }", "zero"),
        ("a: { shell: x, retries: -1 }", "from 0 up"),
        ("a: { shell: x, when: allways }", "unknown choice"),
        ("a: { shell: x, when: any-failed }", "never run"),
        ("a: { shell: x, requires: netwrok }", "did you mean `network`?"),
        ("a: { shell: x, group: network }", "`network` is a condition"),
        ("a: { shell: x, group: 'a,b' }", "a task has one group"),
        ("a: { shell: x, requires: gpu }", "`group` chooses workers"),
        ("a: { shell: ! grep -q x y }", "in quotes"),
        ("a: { command: echo hi }", "write `[echo, hi]`"),
        ("a: { command: [echo, null] }", "in quotes"),
        ("a: { command: [echo, '$[YYYY]'] }", "write `yyyy`"),
        ("a: { shell: x, outputs: n }, b: { command: [echo, '${n}'] }", "not known here"),
        ("a: { shell: x, outputs: 'a b' }", "cannot be a name"),
        ("a: { shell: x, params: { p: '${q}', q: '${p}' } }", "p -> q -> p"),
        ("a: { shell: x, params: { p: '${p}' } }", "`p` is made from itself"),
        ("a: { shell: x, secrets: [KEY], params: { p: '${KEY}' } }", "`KEY`"),
        ("a: { shell: x, resources: 's4://b/k' }", "did you mean `s3`?"),
        (
            "a: { shell: x, resources: { from: 's3://b/k', with: { endpont: x } } }",
            "did you mean `endpoint`?",
        ),
        ("a: { http: example.org }", "http://"),
        ("a: { http: { url: 'http://h', json: { a: ['${b}'] } } }", "`b` is not defined"),
        ("a: { http: 'http://h', user: nobody }", "no effect"),
        ("a: { sql: { source: main, query: select 1 } }", "no source `main`"),
        ("a: { switch: [{ if: 'n > 1', then: [] }], params: { n: 1 } }", "`n | int`"),
        ("a: { switch: [{ if: 'm == \"x\"', then: [] }] }", "`m` is not defined"),
        ("a: { switch: [{ then: b }] }, b: { shell: x }", "give it `needs: [a]`"),
        ("a: { switch: [{ then: [] }] }, b: { shell: x, needs: a }", "would never run"),
        (
            "a: { for_each: { items: [1], do: { command: [echo, '${itme}'] } } }",
            "did you mean `item`?",
        ),
        ("a: { for_each: { items: [1], do: { shell: x } }, retries: 1 }", "the tasks inside"),
        ("a: { for_each: { items: [1], do: { shell: x } }, outputs: n }", "no task inside"),
        ("a: { loop: { do: { shell: x } } }", "`max` is missing"),
        ("a: { wait: { file: x, for: 1s } }", "one of"),
        ("a: { workflow: w.yaml }", "includes itself: w.yaml -> w.yaml"),
        ("a: { workflow: { name: w } }", "includes itself"),
        ("a: { workflow: gone.yaml }", "could not read"),
        ("a: { workflow: { name: other }, dir: x }", "no effect"),
        ("a: { shell: x, alerts: { on: failure } }", "no channel"),
        (
            "a: { shell: x, alerts: { email: { server: x, from: a@b.c, to: 'a@b.c, d@e.f' } } }",
            "not one e-mail address",
        ),
        ("a: { shell: x, env: { PATH: 'bin:$PATH' } }", "write `${PATH}`"),
        ("a: { shell: x, env: { A: '${regoin}' } }", "`regoin` is not defined"),
        ("a: { shell: x, env: { A: b }, params: { A: c } }", "both a variable and a value"),
        ("a: { shell: x, env: [A=b] }", "expected keys and values"),
        ("a: { shell: x, if: 'failed(\"b\")' }", "does not need a task `b`"),
        ("a: { shell: x, if: rows | bool }", "`rows` is not defined"),
        ("a: { wait: 1s, writes: a }", "`writes` has no effect"),
        ("a: { shell: x, reads: 'a/**b' }", "not a pattern"),
        ("a: { shell: x, reads: '${s}', secrets: [s] }", "`s` is not known here"),
        (
            "a: { shell: x, reads: a, writes: b }, b: { shell: x, reads: b, writes: a }",
            "write what it reads",
        ),
        ("a: { shell: x, params: { PWD: b } }", "bash sets `PWD`"),
    ] {
        assert_contains(refusal(&format!("tasks: {{ {tasks} }}")), words);
    }
    for (start, words) in [
        ("task: {}", "did you mean `tasks`?"),
        ("schedule: { cron: '61 * * * *' }", "cron"),
        ("schedule: { cron: '0 0 * * *', zone: Berlin }", "did you mean `Europe/Berlin`?"),
        ("secrets: [KEY]\nparams: { p: '${KEY}' }", "could be stored"),
        ("sources: { main: 'postgress://h' }", "did you mean `postgres`?"),
        ("name: a\n---\nname: b", "second document"),
        ("params:\n\ta: 1", "spaces, not tabs"),
        ("params:\n\u{a0}\u{a0}a: 1", "U+00A0"),
        ("params:\n  a:\u{a0}1", "U+00A0"),
        ("params:\n  a:\u{3000}1\n  b: 2", "U+3000"),
        ("dotenv:\n  -\u{a0}a", "U+00A0"),
    ] {
        assert_contains(refusal(&format!("{start}\ntasks: {{ a: {{ shell: x }} }}")), words);
    }
    ["", "# nothing\n", "tasks:", "tasks: [a]"]
        .into_iter()
        .for_each(|yaml| assert_contains(refusal(yaml), "tasks"));
}

#[test]
fn all_the_mistakes_of_a_file_are_reported_together_in_order() {
    let Err(Error::InvalidWorkflow(problems)) = load(&[(
        "w.yaml",
        "tasks:\n  a: { shell: x, retrys: 1 }\n  b: { shell: x, delay: soon }\n",
    )]) else {
        panic!()
    };
    assert_eq!(
        problems.iter().map(|problem| problem.place()).collect::<Vec<_>>(),
        [(2, 18), (3, 25)]
    );
}

#[tokio::test]
#[cfg_attr(windows, ignore = "its tasks need bash and echo")]
async fn a_file_works_as_people_save_and_type_it() {
    let yaml = "# Grüße\n---\nx-common: &common\n  Retries: 0\n  timeout: 1m30s\n\nTasks:\n  größe:   # first\n    <<: *common\n    shell: |\n      echo one\n      echo two\n  日本:\n    <<: *common\n    needs: größe\n    When: ALL_SUCCEEDED\n    on-interrupt: Fail\n    timeout: 1.5h\n    command: [echo, three]\n";
    let json = r#"{"tasks": {"größe": {"shell": "echo one\necho two", "timeout": "90s", "retries": null},	"日本": {"needs": ["größe"], "command": ["echo", "three"]}}}"#;
    let rig = Rig::new().await;
    for text in
        [yaml.to_owned(), format!("\u{feff}{}", yaml.replace('\n', "\r\n")), json.to_owned()]
    {
        let run = rig.run(&text).await.succeeded().await;
        assert_eq!(
            (run.log("größe").await, run.log("日本").await),
            ("one\ntwo\n".into(), "three\n".into())
        );
    }
    assert_eq!(load(&[("Nightly Report.YML", yaml)]).unwrap().name(), "Nightly Report");
}

#[test]
fn what_is_too_large_or_endless_is_refused() {
    let too_large = load(&[("w.yaml", &"#".repeat((8 << 20) + 1))]).unwrap_err();
    assert_contains(format!("{:#}", anyhow::Error::from(too_large)), "over the limit of 8 MiB");

    let level =
        |n: usize| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    assert_contains(
        refusal(&format!("x-0: &a0 lol\n{}", (1..30).map(level).collect::<String>())),
        "aliases make this file",
    );
    assert_contains(refusal("tasks: &a { b: *a }"), "alias");
    assert_contains(
        refusal(&format!("tasks: {}{}", "[".repeat(100), "]".repeat(100))),
        "levels deep",
    );

    let nested = format!(
        "x-0: &a0 lol\n{}tasks: {{ a: {{ shell: x }} }}",
        (1..7).map(level).collect::<String>()
    );
    let includes =
        "tasks: { a: { workflow: n.yaml }, b: { workflow: n.yaml }, c: { workflow: n.yaml } }";
    assert!(load(&[("n.yaml", &nested)]).is_ok());
    assert_contains(
        load(&[("w.yaml", includes), ("n.yaml", &nested)]).unwrap_err().to_string(),
        "aliases make this file",
    );

    let doubling: String =
        (1..40).map(|n| format!("  p{n}: ${{p{0}}}${{p{0}}}\n", n - 1)).collect();
    assert_contains(
        refusal(&format!("params:\n  p0: xx\n{doubling}tasks: {{ a: {{ shell: x }} }}")),
        "past",
    );

    let cycle = load(&[
        ("a.yaml", "tasks: { t: { workflow: b.yaml } }"),
        ("b.yaml", "tasks: { t: { workflow: ./a.yaml } }"),
    ]);
    assert_contains(cycle.unwrap_err().to_string(), "includes itself: a.yaml -> b.yaml -> a.yaml");

    let includes = |n: usize| {
        (0..9)
            .map(|task| format!("  t{task}: {{ workflow: f{}.yaml }}\n", n + 1))
            .collect::<String>()
    };
    let mut files: Vec<_> =
        (0..9).map(|n| (format!("f{n}.yaml"), format!("tasks:\n{}", includes(n)))).collect();
    files.push((
        "f9.yaml".into(),
        format!("tasks: {{ a: {{ shell: x }} }} #{}", "x".repeat(50_000)),
    ));
    let files: Vec<(&str, &str)> = files.iter().map(|(name, text)| (&**name, &**text)).collect();
    assert_contains(load(&files).unwrap_err().to_string(), "over the limit of 8 MiB");
}

#[test]
fn no_damage_to_a_file_makes_the_loader_panic() {
    let sample = include_str!("../../../examples/workflows/duplicates.yaml");
    let seed = std::env::var("WORKCHAIN_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut refused) = (fastrand::Rng::with_seed(seed), 0);
    let words = [
        "", ":", "[", "{}", "null", "é", "${", "$[", "\n", "- ", "do", "then", "tasks", "loop",
        "alerts", "&a ", "*a", "0",
    ];
    for _ in 0..if std::env::var_os("WORKCHAIN_LONG").is_some() { 30_000 } else { 300 } {
        let mut parts: Vec<&str> = sample.split_inclusive([' ', '\n', ':']).collect();
        for _ in 0..random.usize(1..3) {
            let place = random.usize(..parts.len());
            parts[place] = words[random.usize(..words.len())];
        }
        let text = parts.concat();
        let outcome = std::panic::catch_unwind(|| {
            load(&[("w.yaml", &text)]).map_err(|error| error.to_string()).is_err()
        });
        refused += usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{text}")));
    }
    assert!(refused > 50);
}

#[test]
#[ignore = "needs Python's jsonschema and yaml"]
fn the_schema_accepts_the_documented_files_and_refuses_wrong_ones() {
    let script = r#"
import glob, json, re, sys, jsonschema, yaml
schema = json.loads(sys.argv[1])
jsonschema.Draft202012Validator.check_schema(schema)
validator = jsonschema.Draft202012Validator(schema)
class Loader(yaml.SafeLoader): pass
# As YAML 1.2 has it: `on` and dates are text.
Loader.yaml_implicit_resolvers = {k: [r for r in v if not r[0].endswith('timestamp') and k not in 'oOyY'] for k, v in Loader.yaml_implicit_resolvers.items() if k} | {'': Loader.yaml_implicit_resolvers['']}
texts = [open(path).read() for path in glob.glob('../examples/workflows/*.yaml')]
texts += [text for path in glob.glob('../docs/*/*.md') for text in re.findall(r'```yaml\n(.*?)```', open(path).read(), re.S)]
# The alerts of a queue are no workflow.
texts = [text for text in texts if not text.startswith('# alerts.yaml')]
assert len(texts) > 5
for text in texts: validator.validate(yaml.load(text, Loader))
for wrong in ['{}', 'tasks: {a: {}}', 'tasks: {a: {shell: x, retrys: 1}}', 'tasks: {a: {shell: x, python: y}}', 'tasks: {a: {shell: x, when: no}}']:
    assert not validator.is_valid(yaml.load(wrong, Loader)), wrong
"#;
    let status = std::process::Command::new("/usr/bin/python3")
        .args(["-c", script, &Flow::new().schema().to_string()])
        .status();
    assert!(status.unwrap().success());
}
