//! The Python that an agent gets, and LiteLLM and tiktoken with no network.

use drydock_strict_provider::{Format, Options, Reply, StrictProvider};

use super::{KEY, provider};
use crate::support::{Project, Run};

const VERSION: &str = "return '%d.%d' % sys.version_info[:2]";

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_agent_gets_the_python_that_it_names() {
    let project = Project::new();
    project.task("one", "");
    for (name, file, content, expected) in [
        ("pinned", ".python-version", "\u{feff}3.12.4\r\n", "3.12"),
        ("project", "pyproject.toml", "[project]\nrequires-python = '>=3.13'\n", "3.13"),
        ("lenient", "pyproject.toml", "[project]\nrequires-python = '>=3.9'\n", "3.11"),
    ] {
        project.agent(name, VERSION).write(&format!("{name}/{file}"), content);
        project.run(&format!("-a {name}")).exits(0).ends(&["graded finished 0.0"]);
        assert_eq!(project.record("one__1")["agent_message"], expected, "{name}");
    }
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn an_agent_gets_the_python_that_its_requirements_need() {
    let project = Project::new();
    project.task("one", "");
    let body = format!("subprocess.run(['django-admin', '--version'], check=True)\n{VERSION}");
    // This release needs Python 3.12.
    project.agent("agent", &body).write("agent/requirements.txt", "django==6.0\n");
    project.run("-a agent").exits(0).ends(&["graded finished 0.0"]);
    assert_eq!(project.record("one__1")["agent_message"], "3.12");
}

#[test]
#[ignore = "needs a container engine, and the package indexes"]
fn litellm_and_tiktoken_work_offline_whatever_the_model_is_called() {
    let project = Project::new();
    let pins = super::repository().join("harness/inputs/src/submission/harbor/requirements.txt");
    project.task("one", "").write("agent/requirements.txt", std::fs::read(pins).unwrap()).write(
        "agent/agent.py",
        r#"
import tiktoken
TOKENS = len(tiktoken.get_encoding("o200k_base").encode("Hello, world!"))
import litellm

class Agent:
    def __init__(self, model_name):
        self.model = model_name

    async def run(self, instruction, environment, context):
        messages = [{"role": "user", "content": instruction}]
        reply = await litellm.acompletion(model=self.model, messages=messages, max_tokens=100)
        return f"{TOKENS} {reply.choices[0].message.content}"
"#,
    );
    let options = Options::new(KEY, 200_000);
    let common = StrictProvider::start(options, |_| Reply::text("Hi."));
    let openai = provider(|_| Reply::text("Hi."));
    for (provider, model, flags, format) in [
        (&common, "mistral/own", "", Format::Chat),
        (&common, "own", "--api-format anthropic_messages", Format::Anthropic),
        (&openai, "own", "--api-format openai_responses", Format::Responses),
    ] {
        let url = provider.url();
        let flags = format!("-a agent -m {model} --base-url {url} --api-key-name KEY {flags}");
        Run::of(project.job(&flags).env("KEY", KEY)).exits(0).ends(&["graded finished 0.0"]);
        assert_eq!(project.record("one__1")["agent_message"], "4 Hi.");
        // LiteLLM logs each download that fails.
        let log = project.read("results/job/one__1/agent/agent.log");
        assert!(!log.contains("fetch") && !log.contains("github"), "{log}");
        let request = provider.calls().pop().unwrap().request;
        assert_eq!((request.format, request.body["model"].as_str()), (format, Some(model)));
    }
}
