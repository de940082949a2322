//! `drydock doctor` and `drydock clean`: the state of the engine.

use anyhow::Result;
use drydock_bridge::Exec;

use super::{Exit, execute, print};
use crate::{
    engine::{Engine, Image, compose_command},
    host,
    images::{self, BASE, REPOSITORY},
    results::Settings,
    sandbox::{Sandbox, Setup},
    text::{count, printable},
};

#[derive(clap::Args)]
pub struct Clean {
    /// Also remove the images that drydock built or kept
    #[arg(long)]
    images: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Good,
    /// Only some uses suffer.
    Limited,
    Broken,
}

use Health::{Broken, Good, Limited};

pub async fn doctor() -> Result<Exit> {
    let mut findings = match Engine::connect().await {
        Ok(engine) => examine(&engine).await?,
        Err(error) => vec![(Broken, "engine", format!("{error:#}"))],
    };
    let pip = host::run(
        tokio::process::Command::new("python3").args(["-m", "pip", "--version"]),
        std::time::Duration::from_secs(30),
    )
    .await;
    findings.push(match pip {
        Ok(()) => (Good, "pip", "found, for agents' requirements.txt".into()),
        Err(_) => (
            Limited,
            "pip",
            "missing, and an agent's requirements.txt needs it: sudo apt-get install python3-pip"
                .into(),
        ),
    });
    findings.push(match host::has("git") {
        true => (Good, "git", "found, for agents at a git URL".into()),
        false => (
            Limited,
            "git",
            "missing, and an agent at a git URL needs it: sudo apt-get install git".into(),
        ),
    });
    for (health, subject, finding) in &findings {
        let mark = match health {
            Good => "ok",
            Limited => "note",
            Broken => "FAIL",
        };
        print(format!(
            "{mark:<6}{subject:<12}{}",
            printable(finding).replace('\n', &format!("\n{:18}", ""))
        ));
    }
    Ok(if findings.iter().any(|(health, ..)| *health == Broken) {
        Exit::CheckFailed
    } else {
        Exit::Done
    })
}

async fn examine(engine: &Engine) -> Result<Vec<(Health, &'static str, String)>> {
    let about = &engine.about;
    let mut findings = vec![
        (Good, "engine", format!("{} at {}", about.product, about.place)),
        (
            Good,
            "capacity",
            format!(
                "{}, {} MB, {}",
                count(about.cpus as usize, "CPU"),
                about.memory_mb,
                about.architecture
            ),
        ),
        match engine.program() {
            Ok(program) => (Good, "builds", format!("with `{program}`")),
            Err(error) => (Broken, "builds", format!("{error}: sudo apt-get install docker.io")),
        },
    ];
    if !about.unenforced.is_empty() {
        findings.push((
            Limited,
            "limits",
            format!(
                "the engine cannot limit: {}; it needs those cgroup controllers",
                about.unenforced.join(", ")
            ),
        ));
    }
    findings.push(match compose_command() {
        Ok(_) => (Good, "compose", "found, for multi-container tasks".into()),
        Err(error) => (Limited, "compose", error.to_string()),
    });
    findings.push(match engine.image(BASE).await? {
        Some(image) => match rehearse(engine, &image).await {
            Ok(()) => {
                (Good, "base image", format!("{BASE} starts, runs Python and has only loopback"))
            }
            Err(error) => {
                (Broken, "base image", format!("{error:#}\nTo make it again: docker rmi {BASE}"))
            }
        },
        None if images::can_bootstrap() => {
            (Limited, "base image", "not made yet; the first job that needs it makes it".into())
        }
        None => (
            Limited,
            "base image",
            "not made yet; with no registry that needs: sudo apt-get install mmdebstrap".into(),
        ),
    });
    engine.finish_chores().await;
    let abandoned = engine.count_abandoned().await?;
    if abandoned > 0 {
        findings.push((
            Limited,
            "leftovers",
            format!("{} of killed jobs: drydock clean", count(abandoned, "container")),
        ));
    }
    Ok(findings)
}

async fn rehearse(engine: &Engine, image: &Image) -> Result<()> {
    let limits = Settings::AGENT_LIMITS;
    let setup = Setup { confined: true, ..Setup::offline(image, limits) };
    let output = Sandbox::start(engine, setup)
        .await?
        .call(Exec::new("python3 -c '' && ! test -e /sys/class/net/eth0"))
        .await?;
    anyhow::ensure!(output.exit_code == Some(0), "a trial run failed: {}", output.stderr.text());
    Ok(())
}

pub async fn clean(args: Clean) -> Result<Exit> {
    let engine = execute::connect().await?;
    let mut removed = vec![
        count(engine.sweep().await?, "container"),
        count(engine.remove_old_guests().await?, "volume"),
    ];
    if args.images {
        let is_built =
            |tag: &str| tag.trim_start_matches("localhost/").starts_with(&format!("{REPOSITORY}:"));
        removed.push(count(engine.remove_images(is_built).await?, "image"));
    }
    print(format!("Removed {}.", removed.join(", ")));
    Ok(Exit::Done)
}
