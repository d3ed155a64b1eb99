//! The known fields of the kubelet's and kube-proxy's configurations, which are checked and then written as
//! kubeadm writes them. Any other field is passed through.
//!
//! Each line of a table is a type and dotted paths. A `flag` is a bool that Go leaves out when it is false.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::duration::GoDuration;
use super::field::{Field, Reader, record};
use super::node::Taint;
use super::quantity::Quantity;
use super::tree::{Content, Node};

#[derive(Clone, Copy)]
pub struct Table(&'static str);

pub const KUBELET: Table = Table(include_str!("kubelet.txt"));
pub const KUBE_PROXY: Table = Table(include_str!("kube-proxy.txt"));

fn typed<T: Field>(node: &Node, reader: &mut Reader) -> Option<Value> {
    T::read(node, reader).filter(|value| !value.is_unset()).map(|value| serde_json::json!(value))
}

/// A number, quoted or not, that fits `T`.
fn number<T: DeserializeOwned>(node: &Node, reader: &mut Reader, expected: &str) -> Option<Value> {
    reader.parse(node, |text| {
        let number =
            Some(node.to_value()).filter(Value::is_number).or_else(|| text.trim().parse().ok().map(Value::Number));
        number
            .filter(|number| serde_json::from_value::<T>(number.clone()).is_ok())
            .ok_or_else(|| format!("{text:?} is not {expected}"))
    })
}

record!(Reservation {
    "numaNode" => node: Value,
    "limits" => limits: BTreeMap<String, Quantity>,
});

impl Table {
    /// Every field with its type.
    pub fn fields(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.0
            .lines()
            .filter_map(|line| line.split_once(' '))
            .flat_map(|(kind, paths)| paths.split(' ').map(move |path| (path, kind)))
    }

    pub fn read(self, node: &Node, reader: &mut Reader) -> Option<Value> {
        self.read_below("", node, reader)
    }

    fn read_below(self, prefix: &str, node: &Node, reader: &mut Reader) -> Option<Value> {
        let below = self.fields().filter_map(|(path, kind)| Some((path.strip_prefix(prefix)?, kind)));
        let kinds: BTreeMap<_, _> =
            below.map(|(path, kind)| path.split_once('.').map_or((path, kind), |(name, _)| (name, "record"))).collect();
        reader.record(node, &kinds.keys().copied().collect::<Vec<_>>())?;
        let Content::Map(entries) = &node.content else { return None };
        let entry = |(key, node): &(String, Node)| {
            let value = reader.within(key, |reader| match kinds.get(key.as_str()).copied() {
                // Unlike null, empty text can mean something: no resolv.conf, for one.
                Some("text") if !matches!(node.content, Content::Null) => typed::<Option<String>>(node, reader),
                Some(_) if node.is_blank() => None,
                Some("record") => self.read_below(&format!("{prefix}{key}."), node, reader),
                Some("duration") => typed::<GoDuration>(node, reader),
                Some("flag") => typed::<bool>(node, reader),
                Some("bool") => typed::<Option<bool>>(node, reader),
                Some("number") => number::<i32>(node, reader, "a number that is whole and fits 32 bits"),
                Some("long") => number::<i64>(node, reader, "a whole number"),
                Some("fraction") => number::<f64>(node, reader, "a number"),
                Some("interval") if !node.to_value().is_number() => typed::<GoDuration>(node, reader),
                Some("quantity") => typed::<Quantity>(node, reader),
                Some("taints") => typed::<Vec<Taint>>(node, reader),
                Some("reservations") => typed::<Vec<Reservation>>(node, reader),
                // An empty list of these differs from none, which gets the cluster's DNS address.
                Some("texts") if key == "clusterDNS" => typed::<Option<Vec<String>>>(node, reader),
                Some("texts") => typed::<Vec<String>>(node, reader),
                Some("map") => typed::<BTreeMap<String, String>>(node, reader),
                Some("gates") => typed::<BTreeMap<String, bool>>(node, reader),
                _ => Some(node.to_value()),
            });
            Some((key.clone(), value?))
        };
        Some(entries.iter().filter_map(entry).collect::<Map<_, _>>().into())
    }
}
