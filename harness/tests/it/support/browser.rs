//! Drives headless Chromium through its DevTools protocol, over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::Project;

/// Chromium reads the protocol on descriptor 3, and answers on 4.
const START: &str = r#"exec "$(command -v chromium || command -v chromium-browser || command -v google-chrome)" \
    --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run --window-size=1400,900 \
    --disable-background-networking --disable-component-update --no-proxy-server --remote-debugging-pipe \
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' "--user-data-dir=$0" 3<&0 4>&1 >/dev/null"#;
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
}

impl Browser {
    pub fn start(project: &Project) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", START]).arg(project.path("profile"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: None, calls: 0 };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser
    }

    /// Panics if the page throws meanwhile.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.process.stdin.as_ref().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            bytes.pop().expect("Chromium is not on the PATH, or has stopped");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let is_error = message["method"] == "Runtime.exceptionThrown"
                || message["params"]["type"] == "error" && message.to_string().contains("    at ");
            assert!(!is_error || message.to_string().contains("Failed to fetch"), "{message:#}");
            if message["id"] == self.calls {
                return message["result"].take();
            }
        }
    }

    pub fn open(&mut self, url: &str) -> &mut Self {
        self.call("Page.navigate", json!({"url": url}));
        self
    }

    /// The value of a JavaScript expression, in which `all(selector)` lists elements.
    pub fn value(&mut self, expression: &str) -> Value {
        let expression =
            format!("((all) => ({expression}))((it) => [...document.querySelectorAll(it)])");
        let params = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    /// Waits until `expression` has the `expected` value.
    #[track_caller]
    pub fn sees(&mut self, expression: &str, expected: Value) -> &mut Self {
        let began = Instant::now();
        loop {
            let value = self.value(expression);
            if value == expected {
                return self;
            }
            if began.elapsed() > PATIENCE {
                let page = self.value("document.body.innerText");
                panic!("{expression} is {value}, not {expected}, in {page}");
            }
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    /// Waits until the visible elements that `selector` finds have these texts.
    #[track_caller]
    pub fn reads(&mut self, selector: &str, texts: &[&str]) -> &mut Self {
        let visible = format!("all({selector:?}).filter((it) => it.checkVisibility())");
        self.sees(&format!("{visible}.map((it) => it.textContent.trim())"), json!(texts))
    }

    /// Waits until an element that `selector` finds has `part` in its text.
    #[track_caller]
    pub fn finds(&mut self, selector: &str, part: &str) -> &mut Self {
        self.sees(&format!("{} != null", first_with(selector, part)), json!(true))
    }

    /// Clicks the first such element, once there is one.
    #[track_caller]
    pub fn click(&mut self, selector: &str, part: &str) -> &mut Self {
        let click = format!("[{}].some((it) => it && !it.click())", first_with(selector, part));
        self.sees(&click, json!(true))
    }

    /// Picks an option of a drop-down list by a part of its text.
    #[track_caller]
    pub fn choose(&mut self, selector: &str, part: &str) -> &mut Self {
        let option = first_with(&format!("{selector} option"), part);
        let change = r#"it.closest("select").dispatchEvent(new Event("change"))"#;
        self.sees(
            &format!("[{option}].some((it) => it && (it.selected = true) && {change})"),
            json!(true),
        )
    }

    /// Presses real keys, which are named as in a `KeyboardEvent`.
    pub fn press(&mut self, keys: &[&str]) -> &mut Self {
        for key in keys {
            let text = if key.len() == 1 { key } else { "" };
            let code = if *key == "Escape" { 27 } else { 0 };
            for kind in ["keyDown", "keyUp"] {
                let event =
                    json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
        self
    }

    /// Puts `text` in the field that `selector` finds, once there is one.
    #[track_caller]
    pub fn enter(&mut self, selector: &str, text: &str) -> &mut Self {
        self.sees(&format!("all({selector:?}).some((it) => !it.select())"), json!(true)).write(text)
    }

    /// Picks a file in the input that `selector` finds, once there is one.
    #[track_caller]
    pub fn pick_file(&mut self, selector: &str, file: &Path) -> &mut Self {
        self.finds(selector, "");
        let expression = format!("document.querySelector({selector:?})");
        let input = self.call("Runtime.evaluate", json!({"expression": expression}));
        let picked = json!({"objectId": input["result"]["objectId"], "files": [file]});
        self.call("DOM.setFileInputFiles", picked);
        self
    }

    /// If `DRYDOCK_SCREENSHOTS` names a folder, saves the page there: wide and light, and narrow and dark.
    pub fn photograph(&mut self, name: &str) -> &mut Self {
        let Some(folder) = std::env::var_os("DRYDOCK_SCREENSHOTS") else { return self };
        for (width, scheme) in [(390, "dark"), (1280, "light")] {
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            self.call("Emulation.setEmulatedMedia", json!({"features": features}));
            let screen =
                json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
            self.call("Emulation.setDeviceMetricsOverride", screen);
            let picture =
                self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
            let picture = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(Path::new(&folder).join(format!("{name}-{scheme}.png")), picture)
                .unwrap();
        }
        self
    }

    /// Types into the field that has the focus.
    pub fn write(&mut self, text: &str) -> &mut Self {
        self.call("Input.insertText", json!({"text": text}));
        self
    }
}

fn first_with(selector: &str, part: &str) -> String {
    format!("all({selector:?}).find((it) => it.textContent.includes({part:?}))")
}

impl Drop for Browser {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.wait());
    }
}
