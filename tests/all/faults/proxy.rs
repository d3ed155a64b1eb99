//! An API server behind a proxy that fails in every way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::{Machine, Sandbox, assert_converged, project};

struct Tunnel(Child);

impl Drop for Tunnel {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Serves one request. Half of them meet a fault, and one never gets an answer.
fn serve(mut client: TcpStream, upstream: &str, number: u64) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
    let mut request = format!("{}\r\nconnection: close\r\n\r\n", head.trim_end()).into_bytes();
    reader.by_ref().take(length).read_to_end(&mut request)?;
    let fault = fastrand::Rng::with_seed(number).usize(..10);
    match fault {
        _ if number == 20 => reader.read_to_end(&mut Vec::new()).map(drop),
        0..3 => {
            let status = ["429 Too Many Requests", "500 Internal Server Error", "503 Service Unavailable"][fault];
            write!(client, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        }
        3 => Ok(()),
        _ => {
            let (mut server, mut answer) = (TcpStream::connect(upstream)?, Vec::new());
            server.write_all(&request)?;
            server.read_to_end(&mut answer)?;
            // The write has gone through, and its answer is lost or cut short.
            client
                .write_all(&answer[..if fault == 4 { answer.len() * (number as usize % 2) / 2 } else { answer.len() }])
        }
    }
}

#[test]
fn errors_resets_hangs_and_lost_answers_change_nothing_about_the_result() {
    let sandbox = Sandbox::new();
    sandbox.bootstrap("init --skip-phases upload-config,bootstrap-token").ok();
    let mut tunnel = Tunnel(sandbox.shell("exec kubectl proxy --port 0").stdout(Stdio::piped()).spawn().unwrap());
    let (mut said, mut output) = (String::new(), BufReader::new(tunnel.0.stdout.take().unwrap()));
    output.read_line(&mut said).unwrap();
    let (upstream, listener) =
        (said.split_whitespace().last().unwrap().to_owned(), TcpListener::bind("127.0.0.1:0").unwrap());
    sandbox.write(
        "proxy.conf",
        format!("clusters: [{{name: a, cluster: {{server: 'http://{}'}}}}]", listener.local_addr().unwrap()),
    );
    let count = Arc::new(AtomicU64::new(0));
    let counter = count.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (upstream, number) = (upstream.clone(), counter.fetch_add(1, Ordering::Relaxed));
            std::thread::spawn(move || serve(client, &upstream, number));
        }
    });

    let apply = format!("apply -f {}", project("testdata/manifests").display());
    for words in
        ["init phase upload-config all", "init phase bootstrap-token", "init phase upload-certs --upload-certs", &apply]
    {
        sandbox.bootstrap(&format!("{words} --kubeconfig proxy.conf")).ok();
    }
    assert!(count.load(Ordering::Relaxed) > 100);
    assert_converged(&sandbox, "init --upload-certs");
    assert_converged(&sandbox, &apply);
    assert_eq!(sandbox.get("secrets -A")["items"].as_array().unwrap().len(), 3);
}
