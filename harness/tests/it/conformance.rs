//! What the environment promises, on each kind of image, directly and through the bridge.

use drydock_bridge::*;

use crate::support::{Flavor, Project, Run, on_gvisor};

/// Makes six tests of each case, such as `files::busybox::directly`. Each has a new container.
macro_rules! test_cases {
    ($($case:ident)*) => {$(
        mod $case {
            test_cases!($case on debian: Debian, busybox: BusyBox, non_root: NonRoot);
        }
    )*};
    ($case:ident on $($image:ident: $flavor:ident),*) => {$(
        mod $image {
            use crate::{conformance, support::{Flavor, with_container}};

            #[test]
            #[ignore = "needs a container engine [docker, gvisor]"]
            fn directly() {
                with_container(Flavor::$flavor, async |environment| {
                    conformance::$case(&environment, Flavor::$flavor).await;
                });
            }

            #[test]
            #[ignore = "needs a container engine [docker, podman, kubernetes, gvisor]"]
            fn through_the_bridge() {
                conformance::as_the_agent(Flavor::$flavor, conformance::$case);
            }
        }
    )*};
}

test_cases! {
    commands_get_the_images_settings
    streams_are_exact
    children_outlive_their_shell
    a_timeout_ends_one_command_alone
    big_things_work
    three_kinds_of_137
    live_processes
    files
    folders
    the_guest_is_out_of_reach
}

/// The cases that depend on cgroups and on how users are mapped, for a machine that is slow.
#[test]
#[ignore = "needs scripts/vm [vm]"]
fn in_one_container() {
    crate::support::with_container(Flavor::BusyBox, async |environment| {
        commands_get_the_images_settings(&environment, Flavor::BusyBox).await;
        files(&environment, Flavor::BusyBox).await;
        three_kinds_of_137(&environment, Flavor::BusyBox).await;
        the_guest_is_out_of_reach(&environment, Flavor::BusyBox).await;
    });
}

/// Runs `case` as the agent of a real job. The job's agent is a relay, which connects its standard
/// input and output to this test.
fn as_the_agent(flavor: Flavor, case: impl AsyncFnOnce(&Environment, Flavor)) {
    const RELAY: &str = "import os, socket, threading\n\
        s = socket.socket(socket.AF_UNIX); s.connect('../socket')\n\
        def up():\n    while data := os.read(0, 1 << 20): s.sendall(data)\n\
        threading.Thread(target=up, daemon=True).start()\n\
        out = open(1, 'wb')\n\
        while data := s.recv(1 << 20): out.write(data); out.flush()\n";
    let project = Project::new();
    project.task("t", "[environment]\nmemory_mb = 256\ncpus = 2");
    flavor.write(&project.path("tasks/t/environment"));
    project
        .write("relay/relay.py", RELAY)
        .write("relay/agent.toml", r#"command = ["python3", "relay.py"]"#);
    let run = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let listener = tokio::net::UnixListener::bind(project.path("socket")).unwrap();
        let job = project.job("-a relay --agent-on-host").spawn().unwrap();
        let mut job = tokio::task::spawn_blocking(|| Run::finish(job));
        let (reader, writer) = tokio::select! {
            accepted = listener.accept() => accepted.unwrap().0.into_split(),
            early = &mut job => panic!("{early:#?}"),
        };
        let session = Session::over(rpc::Client::new(reader, writer)).await.unwrap();
        assert_eq!(session.start().await.unwrap().instruction, "Make /app/done.\n");
        case(&session.environment(), flavor).await;
        shell(&session.environment(), "touch /app/done").await;
        session.finish(Finish::default()).await.unwrap();
        job.await.unwrap()
    });
    run.exits(0).ends(&["graded finished 1.0"]);
    assert_eq!(project.record("t__1")["agent_on_host"], true);
}

/// Runs a command that must succeed, and returns what it printed.
async fn shell(environment: &Environment, command: &str) -> String {
    printed(environment, Exec::new(command)).await
}

async fn printed(environment: &Environment, exec: Exec) -> String {
    let output = environment.call(exec).await.unwrap();
    assert_eq!(output.exit_code, Some(0), "{output:?}");
    output.stdout.text().trim_end().to_owned()
}

fn as_root(command: &str) -> Exec {
    Exec { user: Some("root".into()), ..Exec::new(command) }
}

/// A command that prints how many processes are running `sleep SECONDS`.
fn count_sleeps(seconds: u32) -> String {
    format!("ps -A -o args | grep -c '^sleep {seconds}$' || true")
}

async fn commands_get_the_images_settings(environment: &Environment, flavor: Flavor) {
    let expected = match flavor {
        Flavor::Debian => "bash 0 /app /root yes lo",
        Flavor::BusyBox => "sh 0 /app / yes lo",
        Flavor::NonRoot => "bash 1234 /home/dev /home/dev yes lo",
    };
    let probe = "cat; echo $0 $(id -u) $PWD $HOME $FROM_IMAGE $(cut -d : -s -f 1 /proc/net/dev) > /dev/stdout";
    assert_eq!(shell(environment, probe).await, expected);
    shell(environment, "cd /tmp; export LEAK=1; touch /app/writable").await;
    let env = [("A".into(), "b c\n$d".into())].into();
    let exec = Exec {
        cwd: Some("/proc".into()),
        env,
        user: Some("77".into()),
        ..Exec::new(r#"echo "$LEAK$PWD $(id -u) $A""#)
    };
    assert_eq!(printed(environment, exec).await, "/proc 77 b c\n$d");
    let lost = environment
        .call(Exec { cwd: Some("/nowhere".into()), ..Exec::new("true") })
        .await
        .unwrap_err();
    assert!(lost.kind == ErrorKind::NotFound && lost.message.contains("/nowhere"), "{lost}");
    if flavor == Flavor::NonRoot {
        assert_eq!(
            shell(environment, "until [ -s /tmp/entered ]; do sleep 0.1; done; cat /tmp/entered")
                .await,
            "1234"
        );
    }
}

async fn streams_are_exact(environment: &Environment, _: Flavor) {
    let command = "cat; echo two >&2; echo three; exit 3";
    let exec = Exec { stdin: b"\xff\0one\n".as_slice().into(), ..Exec::new(command) };
    let apart = environment.call(exec.clone()).await.unwrap();
    assert_eq!(
        (apart.exit_code, &*apart.stdout, &*apart.stderr),
        (Some(3), &b"\xff\0one\nthree\n"[..], &b"two\n"[..])
    );
    let merged = environment.call(Exec { merge_stderr: true, ..exec }).await.unwrap();
    assert_eq!((&*merged.stdout, merged.truncated), (&b"\xff\0one\ntwo\nthree\n"[..], false));

    // Each waits for the other, so both end only if they run at once.
    let meet = |own, other| {
        Exec::new(format!(
            "touch /tmp/{own}; until [ -e /tmp/{other} ]; do sleep 0.05; done; echo {own}"
        ))
    };
    let met =
        tokio::join!(printed(environment, meet("a", "b")), printed(environment, meet("b", "a")));
    assert_eq!(met, ("a".into(), "b".into()));
}

async fn children_outlive_their_shell(environment: &Environment, _: Flavor) {
    let child = "(until [ -e /tmp/go ]; do sleep 0.05; done; seq 100000 && touch /tmp/wrote) & echo started";
    assert_eq!(shell(environment, child).await, "started");
    shell(
        environment,
        "touch /tmp/go; for i in $(seq 600); do [ -e /tmp/wrote ] && exit; sleep 0.05; done; false",
    )
    .await;
    assert_eq!(shell(environment, "sleep 0.2; ps -A -o stat | grep -c Z || true").await, "0");
}

async fn a_timeout_ends_one_command_alone(environment: &Environment, _: Flavor) {
    shell(environment, "sleep 701 &").await;
    let stubborn = "echo partial; (setsid env -i sleep 702 &); (trap '' TERM; sleep 702) & trap 'echo termed' TERM; sleep 702";
    let output =
        environment.call(Exec { timeout_ms: Some(1500), ..Exec::new(stubborn) }).await.unwrap();
    assert_eq!((output.timed_out, &*output.stdout.text()), (true, "partial\ntermed\n"));
    assert_eq!(shell(environment, &count_sleeps(702)).await, "0");
    assert_eq!(shell(environment, &count_sleeps(701)).await, "1");
}

async fn big_things_work(environment: &Environment, _: Flavor) {
    let flood = environment
        .call(Exec::new("echo first; head -c 30000000 /dev/zero; echo last"))
        .await
        .unwrap();
    assert_eq!((flood.truncated, flood.stdout_bytes), (true, 30_000_011));
    assert!(flood.stdout.starts_with(b"first\n") && flood.stdout.ends_with(b"last\n"));
    assert!((MAX_OUTPUT_BYTES - 100..=MAX_OUTPUT_BYTES).contains(&flood.stdout.len()));

    let long = format!("x='{}'; echo $# $(echo \"$x\" | wc -c)", "é$\"".repeat(1 << 18));
    assert_eq!(shell(environment, &long).await, format!("0 {}", (1 << 20) + 1));
    let refused = environment.call(Exec::new(" ".repeat(MAX_COMMAND_BYTES + 1))).await.unwrap_err();
    assert_eq!(refused.kind, ErrorKind::Invalid);

    let scratch = tempfile::tempdir().unwrap();
    let (up, down) = (scratch.path().join("up"), scratch.path().join("down"));
    let content = (0..=250).collect::<Vec<u8>>().repeat((100 << 20) / 251 + 1);
    std::fs::write(&up, &content).unwrap();
    environment.upload(&up, "/tmp/big", None).await.unwrap();
    let mut allowance = Allowance { bytes: u64::MAX, entries: 1 };
    environment.download("/tmp/big", &down, None, &mut allowance, &|_| true).await.unwrap();
    assert!(std::fs::read(down).unwrap() == content);
    shell(environment, "rm /tmp/big").await;
}

/// Exit code 137 can mean out of memory, a timeout, or the command's own choice.
async fn three_kinds_of_137(environment: &Environment, _: Flavor) {
    for (command, timeout_ms, expected) in [
        ("exec dd if=/dev/zero of=/dev/null bs=600M count=100", None, (true, false)),
        ("trap '' TERM; sleep 100", Some(1000), (false, true)),
        ("exit 137", None, (false, false)),
    ] {
        let output = environment.call(Exec { timeout_ms, ..Exec::new(command) }).await.unwrap();
        assert_eq!(
            (output.exit_code, (output.out_of_memory, output.timed_out)),
            (Some(137), expected),
            "{command}"
        );
    }
}

async fn live_processes(environment: &Environment, _: Flavor) {
    let handle = environment.call(Spawn(Exec::new("cat; echo end"))).await.unwrap();
    environment.call(Write { handle, data: "hello".into(), close: false }).await.unwrap();
    let echoed = environment.call(Read { handle, ..Read::default() }).await.unwrap();
    assert_eq!((&*echoed.stdout.text(), echoed.exit_code), ("hello", None));
    environment.call(Write { handle, close: true, ..Write::default() }).await.unwrap();
    let ended =
        environment.call(Read { handle, until_exit: true, timeout_ms: None }).await.unwrap();
    assert_eq!((&*ended.stdout.text(), ended.exit_code), ("end\n", Some(0)));
    assert_eq!(environment.call(Kill { handle }).await.unwrap_err().kind, ErrorKind::NotFound);

    let slow =
        Exec { timeout_ms: Some(200), background_on_timeout: true, ..Exec::new("sleep 703") };
    let handle = environment.call(slow).await.unwrap().handle.unwrap();
    assert_eq!(environment.call(Kill { handle }).await.unwrap().exit_code, Some(143));
    assert_eq!(shell(environment, &count_sleeps(703)).await, "0");
}

async fn files(environment: &Environment, flavor: Flavor) {
    let write = |path: &str| WriteFile {
        path: path.into(),
        data: "0123456789".into(),
        ..WriteFile::default()
    };
    environment.call(write("new folder/a b")).await.unwrap();
    assert_eq!(
        shell(environment, "test -O 'new folder' -a -O 'new folder/a b' && cat new*/a*").await,
        "0123456789"
    );
    let entry = environment.call(Stat::new("new folder/a b")).await.unwrap().unwrap();
    assert_eq!((entry.kind, entry.size), (Kind::File, 10));
    assert_eq!(environment.call(Stat::new("new folder/a b/c")).await.unwrap(), None);
    for (offset, data, eof) in [(2, "234", false), (7, "789", true), (50, "", true)] {
        let read = ReadFile { path: entry.path.clone(), offset, length: Some(3), user: None };
        let chunk = environment.call(read).await.unwrap();
        assert_eq!((&*chunk.data.text(), chunk.eof), (data, eof));
    }
    let paths = ["new folder/a b", &entry.path, "missing", &entry.path].map(Into::into).into();
    let starts = environment.call(ReadFiles { paths, length: Some(3), user: None }).await.unwrap();
    assert_eq!(
        Vec::from_iter(starts.iter().map(|it| (&*it.data, it.eof))),
        [(&b"012"[..], false); 2]
    );
    let outside = environment.call(write("/bin/planted")).await.map_err(|error| error.kind);
    assert_eq!(
        outside,
        if flavor == Flavor::NonRoot { Err(ErrorKind::PermissionDenied) } else { Ok(()) }
    );
    shell(environment, "mkfifo /tmp/fifo").await;
    let fifo = environment.call(ReadFile { path: "/tmp/fifo".into(), ..ReadFile::default() }).await;
    assert_eq!(fifo.unwrap_err().message, "/tmp/fifo: not a regular file");
}

async fn folders(environment: &Environment, _: Flavor) {
    let make = "mkdir -p /tmp/tree/empty && cd /tmp/tree && echo x > \"$(printf 'odd\\377\\n.')\" && echo y > run \
                && chmod 4777 run && ln -s run inside && ln -s /etc outside && mkfifo fifo";
    shell(environment, make).await;
    let scratch = tempfile::tempdir().unwrap();
    let mut allowance = Allowance { bytes: 100, entries: 100 };
    let skipped = environment
        .download("/tmp/tree", scratch.path(), None, &mut allowance, &|_| true)
        .await
        .unwrap();
    assert_eq!(
        skipped.iter().map(|it| it.path.as_str()).collect::<Vec<_>>(),
        ["/tmp/tree/fifo", "/tmp/tree/outside"]
    );
    environment.upload(scratch.path(), "/tmp/copy", None).await.unwrap();
    let check = "cd /tmp/copy; test -d empty && echo $(cat odd* inside) $(readlink inside) $(stat -c %a run)";
    assert_eq!(shell(environment, check).await, "x y run 755");
}

async fn the_guest_is_out_of_reach(environment: &Environment, _: Flavor) {
    let forge = as_root(
        "{ echo forged > /proc/1/fd/1; } 2> /dev/null || rm /.drydock/guest 2> /dev/null || echo safe",
    );
    assert_eq!(printed(environment, forge).await, "safe");
    let through = WriteFile {
        path: "/proc/1/fd/1".into(),
        data: "forged\n".into(),
        user: Some("root".into()),
        ..WriteFile::default()
    };
    environment.call(through).await.unwrap_err();
    // gVisor does not shield PID 1. `runtimes` tests what a signal to it does there.
    let at_guest = if on_gvisor() { "" } else { "kill -9 1; kill -STOP 1;" };
    environment.call(as_root(&format!("{at_guest} kill -9 -1"))).await.unwrap();
    assert_eq!(shell(environment, "echo alive").await, "alive");
}
