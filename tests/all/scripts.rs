//! The scripts that a newcomer runs first.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use crate::support::{Machine, Run, Sandbox, project};

/// Serves a folder on loopback for the rest of the process's life, and returns its URL.
fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let body = std::fs::read(folder.join(&head[0].split(' ').nth(1).unwrap()[1..]));
            write!(stream, "HTTP/1.0 {}\r\n\r\n", if body.is_ok() { "200 OK" } else { "404 Not Found" }).unwrap();
            stream.write_all(&body.unwrap_or_default()).unwrap();
        }
    });
    url
}

/// Runs `scripts/programs` with no conda client and no programs on PATH, against releases laid out as the official ones are.
fn download(scratch: &Sandbox, tamper: &str) -> Run {
    let url = serve(scratch.sh("pwd").ok().trim().into());
    scratch.sh(&format!(
        r#"case $(uname -m) in x86_64) arch=amd64;; *) arch=arm64;; esac
        k=k8s/v1.34.3/bin/linux/$arch e=etcd-v3.6.5-linux-$arch; mkdir -p $k etcd/v3.6.5 $e tools
        for name in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
            echo "echo $name" >$k/$name; printf %s $(sha256sum <$k/$name | cut -c-64) >$k/$name.sha256
        done
        echo 'echo etcd' >$e/etcd; chmod +x $e/etcd; tar czf etcd/v3.6.5/$e.tar.gz $e
        (cd etcd/v3.6.5; echo 0000 other.zip; sha256sum $e.tar.gz) >sums; mv sums etcd/v3.6.5/SHA256SUMS
        {tamper}
        for tool in bash awk chmod curl dirname gzip mkdir mv readlink rm sha256sum tar uname; do ln -s $(command -v $tool) tools; done
        found=$(env -i PATH=$PWD/tools PROGRAMS_DIR=$K KUBERNETES_RELEASES={url}/k8s ETCD_RELEASES={url}/etcd {})
        for program in $found/*; do $program; done"#,
        project("scripts/programs").display()
    ))
}

#[test]
fn the_official_releases_are_downloaded_where_there_is_no_conda() {
    assert_eq!(
        download(&Sandbox::new(), "").ok(),
        "etcd\nkube-apiserver\nkube-controller-manager\nkube-scheduler\nkubectl\n"
    );
}

#[test]
fn a_download_that_does_not_match_its_checksum_is_not_installed() {
    for (tamper, program) in [("echo >>$k/kube-scheduler", "kube-scheduler"), ("echo >>etcd/v3.6.5/$e.tar.gz", "etcd")]
    {
        let scratch = Sandbox::new();
        download(&scratch, tamper).fails(1, &["does not match its published checksum"]);
        assert_eq!(scratch.sh(&format!("find $K -name '{program}*'")).ok(), "");
    }
}

#[test]
fn the_demo_shows_a_working_cluster_and_how_to_stop_it() {
    let sandbox = Sandbox::new();
    // The program is built already, and building it again here would replace it under the other tests.
    sandbox.write("bin/cargo", "#!/bin/sh\n");
    let script = format!(
        "chmod +x bin/cargo; PATH=$PWD/bin:$PATH CARGO_TARGET_DIR=$(dirname $PROGRAM)/.. {} $K",
        project("scripts/demo").display()
    );
    let output = sandbox.sh(&script).ok();
    assert!(output.contains("kubernetes-admin") && output.contains("Nothing had to change"), "{output}");
    sandbox.sh(output.lines().last().unwrap()).ok();
    assert_eq!(sandbox.sh(&sandbox.survey()).ok(), "");
}
