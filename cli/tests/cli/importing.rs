//! `workchain import`. What each part of a JSON export becomes is tested with the crate that converts it.

mod crontab;

use crate::support::*;

#[test]
fn it_writes_files_that_pass_the_check_and_replaces_no_edited_one() {
    let home = Home::new();
    home.write("export.json", include_str!("../../../examples/dolphinscheduler/export.json"));
    let written = home.json("import export.json --out flows");
    assert_eq!(
        (&written[0]["file"], &written[0]["notes"][0]["kind"]),
        (&json!("flows/daily-sales.yaml"), &json!("to-map"))
    );
    home.ok("check flows/*.yaml");
    home.ok("import export.json --out flows");

    home.write("flows/daily-sales.yaml", "edited");
    home.refuses("import export.json --out flows", "flows/daily-sales.yaml is there already");
    assert_eq!(home.read("flows/daily-sales.yaml"), "edited");
    home.ok("import export.json --out flows --force");
    home.ok("check flows/*.yaml");
}

#[test]
fn a_file_that_is_not_an_export_is_refused_and_nothing_is_written() {
    let home = Home::new();
    for (text, words) in [
        ("name: a", "not JSON"),
        ("[]", "no workflow"),
        ("{}", "no `processDefinition`"),
        (r#"[{"processDefinitionJson": ""}]"#, "DolphinScheduler 1"),
    ] {
        home.write("export.json", text);
        home.refuses("import export.json --out flows", words);
    }
    assert!(!home.path("flows").exists());
}

#[test]
fn the_next_steps_after_any_import_are_to_deploy_and_to_start_a_worker() {
    let home = Home::new();
    home.write("export.json", include_str!("../../../examples/dolphinscheduler/export.json"));
    home.write("crontab", "@daily a.sh\n");
    for file in ["export.json", "crontab"] {
        let printed = home.ok(&format!("import {file}"));
        for words in ["  workchain deploy ", "only while a worker runs", "  workchain worker\n"] {
            assert_contains(&printed, words);
        }
    }
}
