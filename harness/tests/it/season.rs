//! A whole competition on real containers, with a model server that counts what is paid for.

mod hosted;
mod money;
mod planning;

use std::fs;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::model::{Model, respond, said};
use crate::support::{Project, Run, stdout_of, wait_until};

/// It tells the model its name and its task, and answers rightly if it knows the word.
const AGENT: &str = r#"
    import urllib.request
    name, known, calls = SKILLS
    word = instruction.split()[1]
    print("the log of", name)
    for _ in range(calls):
        urllib.request.urlopen(urllib.request.Request(
            context.env["OPENAI_BASE_URL"] + "/chat/completions",
            json.dumps({"model": "m", "messages": [{"role": "user", "content": f"{name} {word}"}]}).encode(),
            {"Authorization": "Bearer " + context.env["OPENAI_API_KEY"]},
        )).read()
    await environment.exec(f"echo {word if word in known else 'dunno'} > answer")
"#;
const TEST_LOG: &str = "only-the-tests-say-this";
const FORMATS: [&str; 6] = ["table", "json", "csv", "markdown", "junit", "html"];

/// A challenge in a folder of a project, and the model that it pays.
struct Cup {
    project: Project,
    folder: &'static str,
    model: Model,
    /// The model leaves its next call unanswered.
    stalls: Arc<AtomicBool>,
    /// The calls that it has left unanswered.
    stalled: Arc<Mutex<Vec<TcpStream>>>,
    calls_seen: usize,
}

impl Cup {
    fn new() -> Self {
        let stalls = Arc::new(AtomicBool::new(false));
        let stalled = Arc::new(Mutex::new(Vec::new()));
        let (flag, calls) = (stalls.clone(), stalled.clone());
        let model = Model::raw(move |_, _, stream| match flag.swap(false, Ordering::SeqCst) {
            true => calls.lock().unwrap().push(stream),
            false => respond(&stream, said("ok")),
        });
        let cup =
            Self { project: Project::new(), folder: "cup", model, stalls, stalled, calls_seen: 0 };
        cup.project.agent("cup/starter", AGENT);
        cup
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        self.project.write(&format!("{}/{file}", self.folder), content);
        self
    }

    fn path(&self, file: &str) -> std::path::PathBuf {
        self.project.path(&format!("{}/{file}", self.folder))
    }

    /// Each call costs a dollar.
    fn configure(&self, top: &str, rest: &str) -> &Self {
        let head = "name = 'cup'\nsubmissions = 'in'\nattack = false\ntemplates = ['starter']";
        let model = format!("[model]\nname = 'm'\nbase_url = '{}'", self.model.base_url());
        let price = "input_usd_per_mtok = 10000\noutput_usd_per_mtok = 0";
        self.write("cup.toml", format!("{head}\n{top}\n{model}\n{price}\n{rest}"))
    }

    fn task(&self, folder: &str, word: &str) -> &Self {
        self.write(&format!("{folder}/task.toml"), "")
            .write(&format!("{folder}/instruction.md"), format!("Write {word} to /app/answer."))
            .write(&format!("{folder}/environment/Dockerfile"), "FROM drydock-base\n")
            .write(&format!("{folder}/solution/solve.sh"), format!("echo {word} > /app/answer"))
            .test(folder, &format!("grep -qx {word} /app/answer"))
    }

    fn test(&self, folder: &str, check: &str) -> &Self {
        let script =
            format!("if {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt");
        self.write(&format!("{folder}/tests/test.sh"), format!("{script}\necho {TEST_LOG}"))
    }

    /// Hands in, as `in/PATH`, an agent that knows these words and makes this many calls.
    fn send(&self, path: &str, known: &str, calls: u32) -> &Self {
        let skills = format!("{:?}, {known:?}, {calls}", path.replace('/', "-"));
        self.project
            .agent(&format!("{}/in/{path}", self.folder), &AGENT.replace("SKILLS", &skills));
        self
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = self.project.command(arguments);
        command.current_dir(self.path("")).env("OTHER_KEY", "a-key-for-the-scripted-model");
        command
    }

    fn drydock(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    fn batch(&self, flags: &str) -> Run {
        self.drydock(&format!("batch cup.toml --json --job-name job {flags}"))
    }

    /// Checks that the calls since the last check are these, each as "agent word".
    #[track_caller]
    fn paid_for(&mut self, expected: &str) {
        let requests = self.model.requests();
        let said = requests[self.calls_seen..].iter().map(|it| &it.body["messages"][0]["content"]);
        let mut said = Vec::from_iter(said.map(|it| it.as_str().unwrap()));
        said.sort();
        assert_eq!(said.join(", "), expected);
        self.calls_seen = requests.len();
    }
}

/// Each row as "rank submission status score".
#[track_caller]
fn board(run: &Run) -> Vec<String> {
    rows_of(&run.exits(0).json())
}

fn rows_of(job: &Value) -> Vec<String> {
    let row = |row: &Value| {
        let score = row["score"].as_f64().map_or("-".to_owned(), |score| format!("{score:.2}"));
        let rank = row["rank"].as_u64().map_or("-".to_owned(), |rank| rank.to_string());
        format!("{rank} {} {} {score}", row["submission"], row["status"]).replace('"', "")
    };
    job["leaderboard"].as_array().unwrap().iter().map(row).collect()
}

fn phases(closes: &str) -> String {
    format!(
        "[[phases]]\nname = 'public'\ntasks = ['public']\ncloses = {closes}\n\
         [[phases]]\nname = 'final'\ntasks = ['secret']\nhidden = true\nentry = 'chosen'\n"
    )
}

const OPEN: &str = "2999-01-01T00:00:00Z";
const DISQUALIFIED: &str = "[[rulings]]\nparticipant = 'cheat'\nsubmission = 'cheat'\n\
                            verdict = 'disqualified'\nreason = 'It broke rule 7.'\n";

#[test]
#[ignore = "needs a container engine"]
fn a_whole_season_ends_as_a_fresh_run_of_its_final_state_and_pays_for_nothing_twice() {
    let mut cup = Cup::new();
    entries_come_and_go(&mut cup);
    tasks_change(&mut cup);
    let rulings = appeal_move_and_kill(&mut cup);

    // The deadline passes. What arrives after it is late, and takes nothing away.
    let closes = jiff::Timestamp::now().to_string();
    std::thread::sleep(Duration::from_millis(100));
    cup.send("tardy", "xylo yam", 1).send("ada/v2", "nothing at all", 1);
    cup.write("roster.csv", "participant,aliases,chosen\nZeta,zeta-labs,\nada,,v1\n");
    cup.configure("roster = 'roster.csv'", &(phases(&closes) + &rulings));
    let last = cup.batch("");
    let expected = [
        "1 zeta-labs.tar.gz scored 1.00",
        "2 ada/v1 scored 0.50",
        "- ada/v2 (replacement) late -",
        "- tardy late -",
        "- saint disqualified -",
    ];
    assert_eq!(board(&last), expected);
    assert_eq!(last.json()["job"], "results/job-final");
    cup.paid_for("ada-v1 xylo, ada-v1 yam, zeta xylo, zeta yam");
    let public = board(&cup.drydock("report results/job -f json"));
    assert_eq!(public[..2], ["1 ada/v2 scored 1.00", "2 zeta-labs.tar.gz scored 0.33"]);
    cup.batch("").exits(0).says("0 of 4 trials will run");
    cup.paid_for("");
    reports_keep_their_secrets(&cup);
    the_final_is_settled(&mut cup, &last);

    assert_eq!(board(&cup.drydock("batch cup.toml --json -o fresh")), expected);
    let first_job = fs::read_dir(cup.path("fresh")).unwrap().flatten().map(|it| it.file_name());
    let first_job =
        first_job.map(|it| it.into_string().unwrap()).filter(|it| !it.starts_with('.')).min();
    assert_eq!(
        board(&cup.drydock(&format!("report fresh/{} -f json", first_job.unwrap()))),
        public
    );

    let ledger = cup.drydock("ledger cup.toml");
    for event in [
        "acme sent #",
        "ben was withdrawn",
        "It broke rule 7.",
        "the task b has other tests",
        "the task c was dropped",
        "1 on appeal",
        "ada chose #0 ada/v1",
    ] {
        ledger.exits(0).says(event);
    }
}

fn entries_come_and_go(cup: &mut Cup) {
    cup.task("public/a", "apple").task("public/b", "berry").task("public/c", "cherry");
    cup.task("secret/hush-x", "xylo").task("secret/hush-y", "yam");
    cup.test("public/b", "[ -s /app/answer ]").configure("", &phases(OPEN));
    cup.send("ada/v1", "apple xylo", 1).send("ben", "cherry", 1).send(
        "zeta",
        "apple berry xylo yam",
        1,
    );
    stdout_of(
        std::process::Command::new("tar")
            .args(["czf", "zeta.tar.gz", "zeta"])
            .current_dir(cup.path("in")),
    );
    fs::rename(cup.path("in/zeta"), cup.path("stolen")).unwrap();
    assert_eq!(
        board(&cup.batch("")),
        ["1 ada/v1 scored 0.67", "2 ben scored 0.67", "3 zeta.tar.gz scored 0.67"]
    );
    cup.paid_for("ada-v1 apple, ada-v1 berry, ada-v1 cherry, ben apple, ben berry, ben cherry, zeta apple, zeta berry, zeta cherry");

    // A copy arrives, ben withdraws, and a cheat is disqualified before it runs. Then two files are renamed.
    fs::rename(cup.path("stolen"), cup.path("in/acme")).unwrap();
    fs::remove_dir_all(cup.path("in/ben")).unwrap();
    cup.send("cheat", "apple berry cherry", 1)
        .configure("", &(phases(OPEN) + DISQUALIFIED))
        .batch("")
        .exits(0);
    fs::rename(cup.path("in/cheat"), cup.path("in/saint")).unwrap();
    fs::rename(cup.path("in/zeta.tar.gz"), cup.path("in/zeta-labs.tar.gz")).unwrap();
    cup.write("roster.csv", "participant,aliases\nZeta,zeta-labs\n");
    cup.configure("roster = 'roster.csv'", &(phases(OPEN) + DISQUALIFIED));
    let expected = [
        "1 ada/v1 scored 0.67",
        "2 zeta-labs.tar.gz scored 0.67",
        "- acme duplicate 0.67",
        "- saint disqualified -",
    ];
    assert_eq!(board(&cup.batch("")), expected);
    cup.paid_for("");
}

fn tasks_change(cup: &mut Cup) {
    // A fixed test, new metadata, a new price, a new key and a renamed task cost nothing.
    cup.test("public/b", "grep -qx berry /app/answer")
        .write("public/c/task.toml", "[metadata]\ncategory = 'fruit'");
    fs::rename(cup.path("public/a"), cup.path("public/apple")).unwrap();
    cup.write(
        "cup.toml",
        fs::read_to_string(cup.path("cup.toml"))
            .unwrap()
            .replace("10000", "20000")
            .replace("name = 'm'", "name = 'm'\napi_key_name = 'OTHER_KEY'"),
    );
    let fixed = cup.batch("");
    fixed.says("the task b has other tests").says("2 will be graded again");
    assert_eq!(board(&fixed)[..2], ["1 zeta-labs.tar.gz scored 0.67", "2 ada/v1 scored 0.33"]);
    cup.paid_for("");

    // A new instruction is paid for again, but only with consent. `regrade` does not touch it.
    cup.task("public/b", "banana").task("public/d", "date");
    cup.drydock("regrade results/job").exits(2).says("the instruction of b has changed");
    fs::remove_dir_all(cup.path("public/c")).unwrap();
    let plan = cup.batch("--dry-run").exits(0).json()["forecast"].take();
    assert_eq!(
        (&plan["kept"], &plan["reruns"], &plan["new"], &plan["expected_usd"]),
        (&json!(2), &json!(2), &json!(2), &json!(8.0))
    );
    cup.batch("").exits(2).says("the task b has another instruction").says("pass -y");
    cup.paid_for("");
    assert_eq!(
        board(&cup.batch("-y"))[..2],
        ["1 ada/v1 scored 0.33", "2 zeta-labs.tar.gz scored 0.33"]
    );
    cup.paid_for("ada-v1 banana, ada-v1 date, zeta banana, zeta date");
}

/// Returns the rulings that are in force.
fn appeal_move_and_kill(cup: &mut Cup) -> String {
    let job = cup.drydock("report results/job -f json").json();
    let is_it = |it: &&Value| it["participant"] == "Zeta" && it["task"] == "d";
    let trial =
        job["trials"].as_array().unwrap().iter().find(is_it).unwrap()["dir"].as_str().unwrap();
    let trial = trial.rsplit('/').next().unwrap();
    let rulings = format!(
        "{DISQUALIFIED}[[rulings]]\nparticipant = 'zeta'\ntrial = '{trial}'\nverdict = 'rerun'\nreason = 'The provider was slow.'\n"
    );
    cup.configure("roster = 'roster.csv'", &(phases(OPEN) + &rulings)).batch("").exits(0);
    cup.paid_for("zeta date");
    assert!(cup.path(&format!("results/job/{trial}/failed-tries/1/failure.json")).exists());

    // drydock is killed in the first trial of a late entry, and the whole folder is moved.
    cup.send("ada/v2", "apple banana date", 1).stalls.store(true, Ordering::SeqCst);
    let mut batch = cup.command("batch cup.toml --job-name job -n 1").spawn().unwrap();
    wait_until("the model is called", || {
        cup.model.requests().len() > cup.calls_seen || batch.try_wait().unwrap().is_some()
    });
    batch.kill().unwrap();
    batch.wait().unwrap();
    cup.calls_seen += 1;
    fs::rename(cup.path(""), cup.project.path("the archive")).unwrap();
    cup.folder = "the archive";
    let resumed = cup.drydock("resume results/job --json");
    assert_eq!(board(&resumed)[0], "1 ada/v2 scored 1.00");
    assert_eq!(resumed.json()["leaderboard"][0]["entries"], 2);
    // One series picks the new entry, and another scores it.
    cup.paid_for(
        "ada-v2 apple, ada-v2 apple, ada-v2 banana, ada-v2 banana, ada-v2 date, ada-v2 date",
    );
    rulings
}

/// A team cannot swap its finalist by taking it away, and no way to name the job pays for anything.
fn the_final_is_settled(cup: &mut Cup, last: &Run) {
    fs::rename(cup.path("in/ada/v1"), cup.path("aside")).unwrap();
    for flags in ["", "--job-name job-final"] {
        assert_eq!(board(&cup.drydock(&format!("batch cup.toml --json {flags}"))), board(last));
    }
    cup.paid_for("");
}

fn reports_keep_their_secrets(cup: &Cup) {
    let report = |job: &str, flags: &str, format: &str| {
        let run = cup.drydock(&format!("report results/{job} {flags} -f {format}"));
        run.exits(0).stdout.clone()
    };
    let lacks = |text: &str, secrets: &[&str]| {
        let found = Vec::from_iter(secrets.iter().filter(|secret| text.contains(**secret)));
        assert!(found.is_empty(), "{found:?} in {text}");
    };
    assert!(report("job-final", "", "html").contains("hush-x"));
    for format in FORMATS {
        for flags in ["--public", "--participant ada"] {
            lacks(&report("job-final", flags, format), &["hush", "xylo", "the log of", "archive"]);
        }
        let own = report("job", "--participant ADA", format);
        lacks(&own, &[TEST_LOG, "eta-labs", "Zeta", "acme", "rule 7", "archive"]);
        assert_eq!(
            own.contains("the log of ada-v2"),
            ["table", "json", "html"].contains(&format),
            "{own}"
        );
        // The copier's row must not lead to the trials of the code that it copied.
        lacks(&report("job", "--participant acme", format), &["the log of", "eta-labs", "banana"]);
    }
    assert!(report("job-final", "--participant ada", "table").contains("0.500"));
}
