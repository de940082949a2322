//! `drydock doctor` and `drydock clean`: the state of the engine.

use std::time::Duration;

use anyhow::{Context, Result};
use drydock_bridge::Exec;

use super::{Exit, execute::NoEngine, print};
use drydock_core::{
    host::{self, compose_command},
    placement::Placement,
    results::Settings,
    text::{count, printable},
};
use drydock_sandbox::{
    engine::{Api, Cluster, Daemon, Engine, Image},
    images::{self, BASE, REPOSITORY},
    sandbox::{Sandbox, SandboxSpec},
};

/// For a container to start, in a cluster that may have no room.
const REHEARSAL_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    placement: Placement,
}

#[derive(clap::Args)]
pub struct Clean {
    /// Also remove the images that drydock built or kept on this machine
    #[arg(long)]
    images: bool,
    #[command(flatten)]
    placement: Placement,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Good,
    /// Only some uses suffer.
    Limited,
    Broken,
}

use Health::{Broken, Good, Limited};

type Finding = (Health, &'static str, String);

pub async fn doctor(Doctor { placement }: Doctor) -> Result<Exit> {
    placement.check()?;
    let examined = async {
        let engine = Engine::connect(&placement).await?;
        let findings = examine(&engine).await;
        engine.wait_for_background().await;
        findings
    };
    let mut findings =
        examined.await.unwrap_or_else(|error| vec![(Broken, "engine", format!("{error:#}"))]);
    let pip = host::run(
        tokio::process::Command::new("python3").args(["-m", "pip", "--version"]),
        Duration::from_secs(30),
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

async fn examine(engine: &Engine) -> Result<Vec<Finding>> {
    let (mut findings, abandoned) = match engine {
        Engine::Docker(daemon) => {
            let findings = [of_daemon(daemon), vec![of_base_image(engine).await?]].concat();
            (findings, count_of(daemon.count_abandoned().await?, "container"))
        }
        Engine::Kubernetes(cluster) => (
            of_cluster(engine, cluster).await?,
            count_of(cluster.api().abandoned().await?.len(), "pod"),
        ),
    };
    findings.extend(
        abandoned
            .map(|left| (Limited, "leftovers", format!("{left} of killed jobs: drydock clean"))),
    );
    Ok(findings)
}

fn count_of(number: usize, noun: &str) -> Option<String> {
    (number > 0).then(|| count(number, noun))
}

async fn of_cluster(engine: &Engine, cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = vec![(Good, "engine", cluster.api().description.clone())];
    let guest = match cluster.registry().guest().await {
        Ok(guest) => guest,
        Err(error) => {
            return Ok([findings, vec![(Broken, "registry", format!("{error:#}"))]].concat());
        }
    };
    findings.push((Good, "registry", format!("has the guest, {}", guest.id)));
    match start(engine, guest).await {
        Ok(_) => findings.extend([
            (Good, "pods", "start, and have only loopback".into()),
            of_base_image(engine).await?,
        ]),
        Err(error) => findings.push((Broken, "pods", format!("{error:#}"))),
    }
    findings.push(match cluster.builder().await.and_then(Daemon::program) {
        Ok(program) => (Good, "builds", format!("with `{program}`")),
        Err(_) => (
            Limited,
            "builds",
            "no Docker here, so every image must be in the registry: see --build-only".into(),
        ),
    });
    findings.push((
        Limited,
        "limits",
        "a pod has no process limit but the kubelet's podPidsLimit; see that it is set".into(),
    ));
    Ok(findings)
}

pub async fn clean(args: Clean) -> Result<Exit> {
    args.placement.check()?;
    let (mut removed, mut local) = (Vec::new(), None);
    if args.placement.is_cluster() {
        let api = Api::connect(&args.placement).await.map_err(NoEngine)?;
        removed.push(count(api.sweep().await?, "pod"));
    } else {
        let daemon = Daemon::connect().await.map_err(NoEngine)?;
        removed.push(count(daemon.sweep().await?, "container"));
        removed.push(count(daemon.remove_old_guests().await?, "volume"));
        local = Some(daemon);
    }
    if args.images {
        let is_built =
            |tag: &str| tag.trim_start_matches("localhost/").starts_with(&format!("{REPOSITORY}:"));
        let daemon = match local {
            Some(daemon) => daemon,
            None => Daemon::connect().await.map_err(NoEngine)?,
        };
        removed.push(count(daemon.remove_images(is_built).await?, "image"));
    }
    print(format!("Removed {}.", removed.join(", ")));
    Ok(Exit::Done)
}
