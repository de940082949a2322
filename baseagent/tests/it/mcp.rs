//! Tools from MCP servers, over each transport.

use drydock_bridge::{Ending, Exec, Kill, McpServer, Read, Spawn};
use serde_json::json;

use crate::model_server::Answer::{Call, Say};
use crate::rig::{FORMATS, Rig, local};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/mcp_server.py");

#[tokio::test]
async fn servers_of_the_config_and_of_the_task_give_tools() {
    let environment = local();
    let argv = ["python3", SERVER, "http"].map(String::from).into();
    let serve = Exec { argv, timeout_ms: Some(120_000), ..Exec::default() };
    let handle = environment.call(Spawn(serve)).await.unwrap();
    let port = environment.call(Read { handle, ..Read::default() }).await.unwrap().stdout;
    let url = format!("http://127.0.0.1:{}/mcp", port.text());

    let mut rig = Rig::new(FORMATS[0])
        .variable("SECRET", "s3")
        .setting(&format!(
            "mcp.a = {{ command = 'python3', args = ['{SERVER}'], env.TOKEN = '<${{SECRET}}>' }}"
        ))
        .setting(&format!("mcp.b = {{ url = '{url}', headers.token = '${{SECRET}}' }}"))
        .setting("permissions = { default = 'deny', a__fail = 'allow' }");
    let server = |name: &str, transport: &str| McpServer {
        name: name.into(),
        transport: transport.into(),
        ..McpServer::default()
    };
    let headers = [("token".into(), "${SECRET}".into())].into();
    rig.handshake.mcp_servers = vec![
        McpServer {
            command: Some("python3".into()),
            args: vec![SERVER.into()],
            ..server("c", "stdio")
        },
        McpServer { url: Some(url), headers, ..server("d", "streamable-http") },
        server("e", "sse"),
    ];
    let says = ["a__say_it", "b__say_it", "c__say_it", "d__say_it"]
        .map(|name| (name, json!({"text": "é"})));
    let others = ["a__fail", "b__fail", "a__say_it"].map(|name| (name, json!({})));
    let run = rig.script(vec![Call([&says[..], &others].concat()), Say("ok")]).await;
    environment.call(Kill { handle }).await.unwrap();

    run.assert_ended("done", 2);
    assert!(run.last_message(0).contains("Not available: MCP server e"));
    let results = run.trajectory["steps"][2]["observation"]["results"].as_array().unwrap();
    let expected = [
        "é <s3>",
        "é s3",
        "é ",
        "é ${SECRET}",
        "it broke",
        "Error: b__fail was not run",
        "Error: missing field `text`",
    ];
    assert_eq!(results.len(), expected.len());
    for (result, expected) in results.iter().zip(expected) {
        assert!(result["content"].as_str().unwrap().starts_with(expected), "{result}");
    }
}

#[tokio::test]
async fn a_configured_server_that_fails_says_why() {
    for (server, cause) in [
        ("{ command = 'no-such-program' }", "cannot start no-such-program"),
        ("{ command = 'sh', args = ['-c', 'echo no licence >&2'] }", "no licence"),
        ("{ command = 'sh', env.A = '${UNSET}' }", "UNSET is not set"),
        ("{ url = 'nowhere' }", "not an http or https URL"),
    ] {
        let run = Rig::new(FORMATS[0])
            .setting(&format!("mcp.x = {server}"))
            .script(vec![Say("ok")])
            .await;
        let summary = run.finish.summary.unwrap();
        assert!(run.finish.ending == Ending::LoadFailed && summary.contains(cause), "{summary}");
    }
}
