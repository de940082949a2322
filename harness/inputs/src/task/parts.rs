//! Splits a task into the parts that a result can depend on, and hashes each.

use anyhow::Result;
use drydock_core::{TaskParts, digest, text};
use serde_json::{Value, json};

use super::load::Task;

/// The keys of `task.toml` that shape what the agent does, or what is kept of it.
const KEYS_FOR_WORK: [&str; 6] = [
    "/agent",
    "/environment",
    "/artifacts",
    "/steps",
    "/verifier/collect",
    "/multi_step_reward_strategy",
];

impl Task {
    /// Hashes the task's parts. Comments, layout and metadata in `task.toml` change none of them.
    pub(super) fn hash_parts(&self) -> Result<TaskParts> {
        let mut file = as_json(text::read_toml(&self.path.join("task.toml"))?);
        if let Some(environment) = file["environment"].as_object_mut() {
            environment.remove("build_timeout_sec");
        }
        let is_set = |it: &&Value| it.as_object().is_none_or(|table| !table.is_empty());
        let value = |key| file.pointer(key).filter(is_set);
        let names = Vec::from_iter(self.steps.iter().filter_map(|step| step.name.as_ref()));
        let files = |part, part_of_step| {
            let of_step =
                |name| digest::of_task_parts(&self.path.join("steps").join(name), &[part_of_step]);
            let of_task = digest::of_task_parts(&self.path, &[part]);
            [of_task].into_iter().chain(names.iter().map(of_step)).collect::<Result<Vec<_>>>()
        };

        let tests = json!([files("tests", "tests")?, value("/verifier")]);
        let environment = json!([
            files("environment", "workdir")?,
            KEYS_FOR_WORK.map(value),
            self.verifier_mode()
        ]);
        let instructions = Vec::from_iter(self.steps.iter().map(|step| &step.instruction));
        Ok(TaskParts {
            instruction: digest::of_bytes(json!(instructions).to_string()),
            environment: digest::of_bytes(environment.to_string()),
            tests: digest::of_bytes(tests.to_string()),
            has_steps: !self.is_regradable(),
        })
    }
}

/// Makes `60` and `60.0` the same, and sorts the keys.
fn as_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Integer(whole) => json!(whole as f64),
        toml::Value::Float(number) => json!(number),
        toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
        toml::Value::Table(table) => {
            table.into_iter().map(|(key, it)| (key, as_json(it))).collect()
        }
        other => json!(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOML: &str = "[agent]\ntimeout_sec = 60\n[verifier]\ntimeout_sec = 9\n";

    /// Which parts change if `file` gets this `content`: instruction, environment, tests.
    fn changed_by(file: &str, content: &str) -> [bool; 3] {
        let folder = tempfile::tempdir().unwrap();
        let write = |file: &str, content: &str| {
            fs_err::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
            fs_err::write(folder.path().join(file), content).unwrap();
        };
        for file in
            ["instruction.md", "tests/test.sh", "solution/solve.sh", "environment/Dockerfile"]
        {
            write(file, "FROM one\n");
        }
        write("task.toml", TOML);
        let old = Task::load(folder.path()).unwrap().parts;
        write(file, content);
        let new = Task::load(folder.path()).unwrap().parts;
        [
            old.instruction != new.instruction,
            old.environment != new.environment,
            old.tests != new.tests,
        ]
    }

    #[test]
    fn each_edit_changes_only_its_own_part() {
        let [none, instruction, environment, tests] =
            [[false; 3], [true, false, false], [false, true, false], [false, false, true]];
        for (file, content, expected) in [
            ("instruction.md", "Other.".to_owned(), instruction),
            ("instruction.md", "FROM one\r\n".to_owned(), none),
            ("solution/solve.sh", "true".to_owned(), none),
            ("tests/data.csv", "1".to_owned(), tests),
            ("environment/data.csv", "1".to_owned(), environment),
            ("task.toml", format!("# note\nversion = '2'\n{TOML}[metadata]\ncategory = 'x'"), none),
            (
                "task.toml",
                format!("{}[environment]\nbuild_timeout_sec = 5", TOML.replace("60", "60.0")),
                none,
            ),
            ("task.toml", TOML.replace('9', "99"), tests),
            ("task.toml", TOML.replace("60", "61"), environment),
            ("task.toml", format!("artifacts = ['/app']\n{TOML}"), environment),
            ("task.toml", format!("{TOML}environment_mode = 'separate'"), [false, true, true]),
        ] {
            assert_eq!(changed_by(file, &content), expected, "{file}: {content}");
        }
    }
}
