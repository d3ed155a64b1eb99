//! Addresses, names and proxies that would keep the cluster's parts from reaching each other.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;

use super::Finding;
use crate::config::{Component, Endpoint, Spec};
use crate::engine::Context;
use crate::render::pod;

/// A mistake that a running cluster already lives with does not stop a re-run.
fn unless_running(spec: &Spec, finding: Finding) -> Finding {
    Finding { is_fatal: spec.running.is_none() && spec.join.is_none(), ..finding }
}

fn overlaps(spec: &Spec) -> Vec<Finding> {
    let networking = &spec.cluster().networking;
    let pods = networking.pod_subnet.iter().flat_map(|subnets| subnets.iter());
    let mut findings = Vec::new();
    for (pod, service) in
        pods.clone().flat_map(|pod| networking.service_subnet.iter().map(move |service| (pod, service)))
    {
        if pod.contains(&service) || service.contains(&pod) {
            let text = format!(
                "the pod subnet {pod} overlaps the service subnet {service}, so a pod and a Service can get the same address"
            );
            findings.push(unless_running(spec, Finding::error("SubnetOverlap", text)));
        }
    }
    // Some networks give pods the machines' own addresses on purpose.
    let around = pods.chain(networking.service_subnet.iter()).filter(|subnet| subnet.contains(&spec.address));
    findings.extend(around.map(|subnet| {
        Finding::warning("SubnetOverlap", format!("this node's address {} is inside {subnet}", spec.address))
    }));
    findings
}

/// Whether a component, with the environment that its manifest gives it, would reach an address through a proxy.
fn is_proxied(spec: &Spec, component: Component, address: IpAddr) -> bool {
    let manifest = pod::manifest(spec, component, &Default::default()).unwrap_or_default();
    let variables: BTreeMap<_, _> = pod::variables(&manifest).filter(|(_, value)| !value.is_empty()).collect();
    let variable = |name: &str| {
        variables.get(name).or(variables.get(name.to_lowercase().as_str())).copied().unwrap_or_default().to_owned()
    };
    let matcher = Matcher::builder().https(variable("HTTPS_PROXY")).no(variable("NO_PROXY")).build_lossy();
    variable("NO_PROXY").trim() != "*"
        && Endpoint::new(address, 443).url().parse().is_ok_and(|url| matcher.intercept(&url).is_some())
}

fn proxies(spec: &Spec) -> Vec<Finding> {
    let networking = &spec.cluster().networking;
    let subnets =
        networking.service_subnet.iter().chain(networking.pod_subnet.iter().flat_map(|subnets| subnets.iter()));
    let swallowed = subnets.filter(|subnet| {
        [subnet.network(), subnet.broadcast()].into_iter().any(|end| is_proxied(spec, Component::ApiServer, end))
    });
    let warn = |subnet| {
        Finding::warning(
            "HTTPProxyCIDR",
            format!("the API server would reach {subnet} through HTTPS_PROXY; add that to NO_PROXY"),
        )
    };
    let clients = [Component::ControllerManager, Component::Scheduler];
    let fatal = clients.into_iter().find(|client| is_proxied(spec, *client, spec.address)).map(|client| {
        let text =
            format!("{client} would reach its own API server through HTTPS_PROXY; add {} to NO_PROXY", spec.address);
        Finding { is_fatal: spec.running.is_none(), ..Finding::error("HTTPProxy", text) }
    });
    fatal.into_iter().chain(swallowed.map(warn)).collect()
}

pub fn control_plane(cx: &Context) -> Vec<Finding> {
    overlaps(cx.spec()).into_iter().chain(proxies(cx.spec())).collect()
}

pub async fn hostname(cx: &Context) -> Option<Finding> {
    let name = cx.spec().registered_name();
    // Nothing that is set up here needs the name to resolve, so a slow answer is not waited for.
    let answer =
        tokio::time::timeout(Duration::from_millis(50), tokio::net::lookup_host((name.as_str(), 0))).await.ok()?;
    answer.is_err().then(|| Finding::warning("Hostname", format!("the node's name {name} does not resolve")))
}
