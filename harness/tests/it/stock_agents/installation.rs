//! An agent that installs itself does so once. These agents are built on Harbor's base class, and
//! download a small script.

use crate::downloads::server::{Reply, Server};
use crate::support::{Project, Run};

/// `URL` is replaced. Its program solves the task only if it finds the trial's own settings.
const AGENT: &str = r#"
from harbor.agents.installed.base import BaseInstalledAgent

GET = "python3 -c 'import sys, urllib.request as u; u.urlretrieve(*sys.argv[1:])'"

class Agent(BaseInstalledAgent):
    @staticmethod
    def name():
        return "own"

    async def install(self, environment):
        await self.exec_as_agent(environment, f"{GET} URL/tool ~/tool && echo once >> ~/installed")

    async def configure(self, environment):
        await self.exec_as_agent(environment, "echo once >> ~/configured")

    async def run(self, instruction, environment, context):
        once = "test $(cat ~/installed ~/configured /tmp/entered | wc -l) = 3"
        await self.exec_as_agent(environment, f"{once} && test $(stat -c %U ~/tool) = dev && sh ~/tool")
"#;
const DOCKERFILE: &str = r#"FROM drydock-base
RUN useradd --create-home dev && mkdir -m 777 /app
ENTRYPOINT ["sh", "-c", "echo once >> /tmp/entered; exec \"$@\"", "-"]
"#;

fn project(server: &Server) -> Project {
    let project = Project::new();
    add_task(&project, "one", "");
    project.write("agent/agent.py", AGENT.replace("URL", &server.url));
    project
}

fn add_task(project: &Project, name: &str, more_dockerfile: &str) {
    project.task(name, "[agent]\nuser = 'dev'\n");
    project.write(
        &format!("tasks/{name}/environment/Dockerfile"),
        [DOCKERFILE, more_dockerfile].concat(),
    );
}

fn installations(run: &Run) -> usize {
    run.stderr.matches("installing agent for").count()
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_agent_is_installed_once_for_each_image_and_downloaded_once() {
    let server = Server::http(|_| Reply::ok("touch /app/done"));
    let project = project(&server);
    add_task(&project, "same-image", "");
    add_task(&project, "other-image", "ENV OTHER=1\n");
    let allow = format!("-a agent --allow-agent-host {}", server.host);
    let first = project.run(&allow);
    first.exits(0).ends(&["graded finished 1.0"; 3]);
    assert_eq!((installations(&first), server.take_requests().len()), (2, 1), "{}", first.stderr);

    // A new image is served from the record, and the others start from what was saved.
    add_task(&project, "third-image", "ENV OTHER=2\n");
    let later = project.run("-a agent --offline --exclude-task-name same-image");
    later.exits(0).ends(&["graded finished 1.0"; 3]);
    assert_eq!((installations(&later), server.take_requests().len()), (1, 0), "{}", later.stderr);

    // What the agent installed is in the container in which its work is graded again.
    let needs_tool = "#!/bin/sh\ntest -e /app/done -a -e /home/dev/tool\necho $((1 - $?)) > /logs/verifier/reward.txt\n";
    project.write("tasks/one/tests/test.sh", needs_tool);
    project.drydock("regrade results/job --json").exits(0).ends(&["graded finished 1.0"; 3]);
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_installation_that_cannot_download_is_no_score_and_saves_nothing() {
    let server = Server::http(|_| Reply::status(404));
    let project = project(&server);
    let refused = project.run("-a agent");
    refused.exits(3).ends(&["infra_error null null"]).says(&server.url).says("--allow-agent-host");
    assert_eq!(server.take_requests(), [""; 0]);

    let allow = format!("-a agent --allow-agent-host {}", server.host);
    project.run(&allow).exits(3).ends(&["infra_error null null"]).says("the server answered 404");
    server.answer_with(|_| Reply::ok("touch /app/done"));
    project.drydock("resume results/job --json").exits(0).ends(&["graded finished 1.0"]);
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_entrant_gets_no_installation() {
    let server = Server::http(|_| Reply::ok("touch /app/done"));
    let project = project(&server);
    project.write("entries/team/agent.py", project.read("agent/agent.py"));
    let challenge = "name = 'c'\ntasks = ['tasks']\nsubmissions = 'entries'\nattack = false\n";
    project.write("challenge.toml", challenge);
    let batch = project.drydock("batch challenge.toml --job-name job --yes --json");
    assert!(!batch.exits(0).stderr.contains("installing team"), "{}", batch.stderr);
    assert_eq!(server.take_requests(), [""; 0]);
    batch.ends(&["graded crashed 0.0"]);
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_installation_gets_no_secret_and_is_repeated_for_other_variables() {
    let server =
        Server::http(|_| Reply::ok("grep -q \"^$EDITION .redacted\" ~/given && touch /app/done"));
    let project = project(&server);
    let saves = "&& echo $EDITION $TOOL_TOKEN > ~/given && echo once >> ~/installed";
    let agent = project.read("agent/agent.py").replace("&& echo once >> ~/installed", saves);
    project.write("agent/agent.py", agent);
    for edition in [1, 2] {
        let variables = format!("--ae EDITION={edition} --ae TOOL_TOKEN=a-secret-of-some-length");
        let run = project.run(&format!("-a agent --allow-agent-host {} {variables}", server.host));
        run.exits(0).ends(&["graded finished 1.0"]);
    }
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_agent_that_downloads_nothing_still_finds_the_gateway_in_the_task() {
    let provider = super::provider(|_| drydock_strict_provider::Reply::text("Hello."));
    let project = Project::new();
    let head = AGENT.split("    async def install").next().unwrap();
    let methods = r#"
    async def install(self, environment):
        await self.exec_as_agent(environment, "touch /tmp/installed")

    async def run(self, instruction, environment, context):
        connect = "exec 3<>/dev/tcp/127.0.0.1/${ANTHROPIC_BASE_URL##*:}"
        await self.exec_as_agent(environment, f"{connect} && mv /tmp/installed /app/done")
"#;
    project.task("one", "").write("agent/agent.py", [head, methods].concat());
    let run = project.run(&format!("-a agent -m x --base-url {}", provider.url()));
    run.exits(0).ends(&["graded finished 1.0"]);
    assert!(project.record("one__1").get("installed_on").is_none());
}
