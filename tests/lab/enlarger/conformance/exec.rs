use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Service, run};
use crate::{
    enlarger::{
        proxy::{Fault, Proxy, Reply, Request},
        staged::Staged,
    },
    harness::{GIB, Lab},
};

/// It hands each request to a server, and leaves a child that holds its standard error for longer than any call may take.
const PROGRAM: &str = r#"#!/bin/bash
while [ -e $PWD/program ]; do sleep 1; done </dev/null >/dev/null &
status=$(curl -s -o reply -w '%{http_code}' -H "token: $(<token)" --data-binary @- "$SERVER")
if [ $status = 200 ] && [ -s reply ]; then exec cat reply; fi
cat reply >&2
if [[ $status = 40? ]]; then exit 1; else exit 75; fi
"#;

#[derive(Default)]
struct Storage {
    is_tagged: bool,
    is_shared: bool,
    token: String,
    size: u64,
    snapshots: BTreeSet<String>,
}

impl Storage {
    fn answer(&mut self, request: &Request) -> Reply {
        let asked: Value = serde_json::from_str(&request.body).unwrap();
        if request.header("token") != self.token || self.is_shared {
            return (403, "it is not this node's alone".to_owned());
        } else if !self.is_tagged {
            return (403, "it does not have the tag".to_owned());
        }
        if asked["action"] == "snapshot" {
            self.snapshots.insert(asked["requestId"].to_string());
        }
        self.size = self.size.max(asked["toBytes"].as_u64().unwrap_or(0));
        (
            200,
            json!({ "id": "one", "sizeBytes": self.size, "snapshots": self.snapshots.len() })
                .to_string(),
        )
    }
}

struct Exec<'a> {
    lab: &'a Lab,
    storage: Arc<Mutex<Storage>>,
    proxy: Proxy,
}

impl Service for Exec<'_> {
    const READ: &'static str = r#""action":"describe""#;
    const ENLARGE: &'static str = r#""action":"enlarge""#;
    const SNAPSHOT: Option<&'static str> = Some(r#""action":"snapshot""#);

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn settings(&self) -> (String, String) {
        std::fs::write(format!("{}/program", self.lab.dir), PROGRAM).unwrap();
        self.expire_token();
        (
            format!("SERVER={}", self.proxy.address),
            "--provider exec --exec ./program".to_owned(),
        )
    }

    fn disk(&self) -> Value {
        json!({})
    }

    fn tag(&self) {
        self.storage.lock().is_tagged = true;
    }

    fn share(&self, is_shared: bool) {
        self.storage.lock().is_shared = is_shared;
    }

    fn expire_token(&self) {
        self.storage.lock().token = self.lab.sh("echo $RANDOM$RANDOM | tee token");
    }

    fn throttled(&self) -> Fault {
        Fault::Answer(429, String::new())
    }

    fn nothing_found(&self) -> Fault {
        Fault::Answer(200, "{}".to_owned())
    }

    fn size_in_gib(&self) -> u64 {
        self.storage.lock().size / GIB
    }

    fn snapshots(&self) -> usize {
        self.storage.lock().snapshots.len()
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_program_conforms_that_asks_to_be_run_again_and_leaves_a_child() {
    let node = Staged::new(&["data"]);
    let storage = Arc::new(Mutex::new(Storage {
        size: GIB,
        ..Storage::default()
    }));
    let behind = storage.clone();
    let exec = Exec {
        lab: &node.cluster,
        storage,
        proxy: Proxy::start(None, move |request| behind.lock().answer(request)),
    };
    run(&node, &exec);

    let calls = exec.proxy.asked(Exec::ENLARGE);
    assert_eq!(
        calls[3].body, calls[4].body,
        "a repeated call has the same requestId"
    );
}
