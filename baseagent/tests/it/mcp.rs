//! Tools from MCP servers, over each transport.

use drydock_bridge::{Ending, Exec, Kill, McpServer, Read, Spawn};
use serde_json::json;

use crate::model_server::Answer::{Call, Say};
use crate::rig::{FORMATS, Rig, Run, local};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/mcp_server.py");

/// Starts the fixture on HTTP. Returns its root URL, and a future that stops it.
async fn serve(era: &str) -> (String, impl Future<Output = ()> + use<>) {
    let environment = local();
    let argv = ["python3", SERVER, "http", era].map(String::from).into();
    let serve = Exec { argv, timeout_ms: Some(120_000), ..Exec::default() };
    let handle = environment.call(Spawn(serve)).await.unwrap();
    let port = environment.call(Read { handle, ..Read::default() }).await.unwrap().stdout;
    let stop = async move { _ = environment.call(Kill { handle }).await.unwrap() };
    (format!("http://127.0.0.1:{}", port.text()), stop)
}

fn results(run: &Run) -> Vec<&str> {
    let results = run.trajectory["steps"][2]["observation"]["results"].as_array().unwrap();
    results.iter().map(|result| result["content"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn servers_of_the_config_and_of_the_task_give_tools() {
    let (root, stop) = serve("legacy").await;
    let url = format!("{root}/mcp");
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
        McpServer { url: Some(format!("{root}/elsewhere")), ..server("e", "sse") },
    ];
    let says = ["a__say_it", "b__say_it", "c__say_it", "d__say_it"]
        .map(|name| (name, json!({"text": "é"})));
    let others = ["a__fail", "b__fail", "a__say_it"].map(|name| (name, json!({})));
    let run = rig.script(vec![Call([&says[..], &others].concat()), Say("ok")]).await;
    stop.await;

    run.assert_ended("done", 2);
    assert!(run.last_message(0).contains("MCP server e: its stream named an endpoint at another"));
    let results = results(&run);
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
        assert!(result.starts_with(expected), "{result}");
    }
}

#[tokio::test]
async fn every_transport_and_both_protocols_work() {
    for (era, transport, path) in [
        ("legacy", "sse", "/sse"),
        ("legacy", "sse", "/mcp"),
        ("legacy", "streamable-http", "/sse"),
        ("modern", "streamable-http", "/mcp"),
        ("modern", "stdio", ""),
    ] {
        let (root, stop) = serve(era).await;
        let mut server =
            McpServer { name: "s".into(), transport: transport.into(), ..McpServer::default() };
        if transport == "stdio" {
            server.command = Some("python3".into());
            server.args = vec![SERVER.into(), era.into()];
        } else {
            server.url = Some(root + path);
        }
        let mut rig = Rig::new(FORMATS[0]);
        rig.handshake.mcp_servers = vec![server];
        let run =
            rig.script(vec![Call(vec![("s__say_it", json!({"text": "é"}))]), Say("ok")]).await;
        stop.await;
        assert_eq!(results(&run), ["é "], "{era} {transport} {path}: {}", run.last_message(0));
    }
}

#[tokio::test]
async fn awkward_names_schemas_and_pictures_lose_nothing() {
    let rig = Rig::new(FORMATS[1])
        .setting(&format!("mcp.s = {{ command = 'python3', args = ['{SERVER}'] }}"));
    let calls = vec![("s__x_y", json!({})), ("s__x_y_2", json!({}))];
    let run = rig.script(vec![Call(calls), Say("ok")]).await;
    for (result, name) in results(&run).into_iter().zip(["x_y", "x.y"]) {
        assert!(result.starts_with(&format!("{name}\n<svg/>\nError: picture cannot")), "{result}");
    }
    let tools = run.requests[0].body["tools"].as_array().unwrap();
    let tool = tools.iter().find(|tool| tool["name"] == "s__x_y_2").unwrap();
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    assert!(tool["input_schema"] == schema && tool["description"].to_string().contains("anyOf"));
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
