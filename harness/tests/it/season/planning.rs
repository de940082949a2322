//! What a batch can say without an engine.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Command;

use super::*;

const PLAN: &str = "batch cup.toml --dry-run";

#[test]
fn a_dry_run_is_short_and_forecasts_from_the_limits() {
    let cup = Cup::new();
    for number in 0..30 {
        cup.task(&format!("tasks/t{number}"), "apple").send(&format!("team-{number}"), "", number);
        cup.write(
            &format!("tasks/t{number}/task.toml"),
            "[agent]\ntimeout_sec = 30\n[verifier]\ntimeout_sec = 6",
        );
    }
    cup.configure("tasks = ['tasks']\nattempts = 2", "cost_limit_usd = 0.5");
    let plan = cup.drydock(&format!("{PLAN} -n 9"));
    plan.exits(0)
        .says("1800 of 1800 trials would run")
        .says("at most $900.00")
        .says("at most 2 h 0 min");
    assert!(plan.stdout.lines().count() < 30 && plan.stdout.len() < 3000, "{}", plan.stdout);

    cup.configure("tasks = ['tasks']", "cost_limit_usd = 0.5\n[budget]\nparticipant_usd = 2");
    cup.drydock(PLAN).says("at most $60.00");
    assert!(!cup.path("cup.ledger").exists() && cup.model.requests().is_empty());
}

#[test]
fn a_dry_run_fails_on_a_key_that_is_missing_or_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = Vec::from_iter(
                (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
            );
            let is_good = head.iter().any(|line| line.ends_with("the-good-key"));
            respond(
                &stream,
                (if is_good { 200 } else { 401 }, json!({"error": {"message": "invalid key"}})),
            );
            // Closing with the request unread would reset the connection.
            drop(std::io::copy(&mut reader, &mut std::io::sink()));
        }
    });
    let cup = Cup::new();
    cup.task("tasks/a", "apple")
        .send("ada", "", 1)
        .configure("tasks = ['tasks']", "api_key_name = 'CUP_KEY'");
    cup.write(
        "cup.toml",
        fs::read_to_string(cup.path("cup.toml")).unwrap().replace(&cup.model.base_url(), &address),
    );
    cup.drydock(PLAN).exits(2).says("export CUP_KEY");
    cup.write(".env", "CUP_KEY=the-wrong-key").drydock(PLAN).exits(2).says("bad key");
    cup.write(".env", "CUP_KEY=the-good-key").drydock(PLAN).exits(0);
}

#[test]
fn every_form_of_the_same_code_is_the_same_entry() {
    let cup = Cup::new();
    cup.task("tasks/a", "apple").send("team/v1", "", 1).configure("tasks = ['tasks']", "");
    let shell = |script: &str| {
        stdout_of(Command::new("sh").args(["-ec", script]).current_dir(cup.path("")))
    };
    let commit = shell(
        "cp -r in/team/v1 repo; tar czf in/team/v2.tar.gz repo; tar cf in/team/v3.TAR -C repo .; cd repo
         git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm one
         git archive -o ../in/team/v4.tgz HEAD; git rev-parse HEAD
         ln -s /etc/hostname link; tar czf ../in/team/v8.tgz agent.py link; head -c 200 ../in/team/v2.tar.gz > ../in/team/v9.tar.gz",
    );
    let url = format!("file://{}", cup.path("repo").display()).replace(' ', "%20");
    cup.write("in/team/v5.txt", format!("\u{feff}{url}@{commit}\r\n"))
        .write("in/team/v6.git", format!("{url}@main"));
    cup.write("in/team/README.md", "");
    let plan = cup.drydock(&format!("{PLAN} --json"));
    let rows = plan.exits(0).says("ignored: team/README.md").json()["left_out"].take();
    let reason =
        |row: &Value| row["reason"].as_str().unwrap().split([':', '/']).next().unwrap().to_owned();
    let mut reasons = Vec::from_iter(rows.as_array().unwrap().iter().map(reason));
    let rejected = reasons.split_off(4);
    assert_eq!(reasons, ["the same code as team"; 4]);
    assert_eq!(rejected, ["unpinned_commit", "symlink_entry", "invalid_tarball"]);
}

#[test]
fn a_phase_that_has_not_opened_can_only_be_previewed() {
    let cup = Cup::new();
    cup.task("public/a", "apple")
        .send("ada/v1", "", 1)
        .send("ada/v2", "", 2)
        .configure("", &phases(OPEN));
    cup.drydock(PLAN)
        .exits(0)
        .says("3 of 3 trials would run")
        .says("has yet to open could not run");
    cup.task("secret/x", "xylo")
        .drydock(&format!("{PLAN} --phase final"))
        .exits(0)
        .says("Phase final.\n1 of 1 trial");
    cup.drydock("batch cup.toml --phase final").exits(2).says("opens at 2999");
    cup.drydock("batch cup.toml --phase finale").exits(2).says("its phases are public, final");
}

#[test]
fn planning_reads_a_result_again_only_if_its_file_has_changed() {
    let [project] = crate::released_jobs::releases();
    let plan = || project.drydock("batch challenge.toml --job-name batch --dry-run --json");
    let to_run = || plan().exits(0).json()["trials"].as_array().unwrap().len();
    assert_eq!(to_run(), 0);

    // A file of the same size and time is taken on trust, which shows that it is not read.
    let path = project.path("results/batch/add__25fc0d71b054958b__1/result.json");
    let before = path.metadata().unwrap();
    fs::write(&path, vec![b'x'; before.len() as usize]).unwrap();
    let file = fs::File::open(&path).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
    assert_eq!(to_run(), 0);
    file.set_modified(before.modified().unwrap() + Duration::from_secs(1)).unwrap();
    assert_eq!(to_run(), 1);

    let index = project.read("results/batch/.index.csv");
    project.write("results/batch/.index.csv", &index[..index.len() - 9]);
    fs::remove_dir_all(project.path("results/batch/greet__25fc0d71b054958b__1")).unwrap();
    assert_eq!([to_run(), to_run()], [2, 2]);
}

#[test]
fn a_released_job_that_was_moved_is_still_found_and_keeps_its_authors() {
    let [project] = crate::released_jobs::releases();
    let moved = Project::new();
    fs::rename(project.path(""), moved.path("cup")).unwrap();
    moved.drydock("resume cup/results/batch --dry-run").exits(0).says("0 of 6 trials");

    fs::rename(moved.path("cup/submissions/ben-copy"), moved.path("cup/submissions/abe")).unwrap();
    fs::remove_dir_all(moved.path("cup/submissions/ben")).unwrap();
    let plan = moved.drydock("batch cup/challenge.toml -o cup/results --job-name new --dry-run");
    plan.exits(0).says("abe: duplicate: the same code as ben, which ben sent first");
}

#[test]
fn only_what_a_trial_depends_on_has_it_run_again() {
    let [project] = crate::released_jobs::releases();
    let rules = project.read("challenge.toml");
    for (key, reruns) in [
        ("attempts = 2", 0),
        ("hold_on = []", 0),
        ("tie_break = 'earliest'", 0),
        ("timeout_multiplier = 2", 6),
        ("agent = {image = 'other'}", 6),
        ("network = 'public'", 6),
    ] {
        project.write("challenge.toml", format!("{key}\n{rules}"));
        let plan = project.drydock("batch challenge.toml --job-name batch --dry-run --json");
        assert_eq!(plan.exits(0).json()["forecast"]["reruns"], reruns, "{key}");
    }
}

#[test]
#[ignore = "needs a container engine"]
fn one_failure_to_load_does_not_condemn_an_entry_that_has_loaded_before() {
    let mut cup = Cup::new();
    // The entry calls the model as it loads, and the second such call fails.
    cup.model = Model::start(|_, number| if number == 1 { (400, json!({})) } else { said("ok") });
    let loads = "import urllib.request as it\nit.urlopen(it.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', \
                 b'{\"model\": \"m\", \"messages\": [{\"role\": \"user\", \"content\": \"x\"}]}', \
                 {'Authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']}))\n";
    cup.task("tasks/a", "apple").send("ada", "apple", 0).configure("tasks = ['tasks']", "");
    cup.write("in/ada/agent.py", cup.project.read("cup/in/ada/agent.py") + loads);
    cup.batch("").scores(&["ada 1.0"]);
    cup.configure("tasks = ['tasks']\nattempts = 4", "").batch("-n 1").scores(&["ada 0.75"]);
}
