//! Addresses, endpoints and subnets.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;

use super::field::{Field, Reader, text_field};
use super::names::is_dns_name;
use super::tree::Node;

impl Field for IpAddr {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        reader.parse(node, |text| text.trim().parse().map_err(|_| format!("{text:?} is not an IP address")))
    }
}

/// The loopback address of the same family.
pub fn loopback_for(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// A subject alternative name. Names sort before addresses, as in kubeadm's certificates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum San {
    Dns(String),
    Ip(IpAddr),
}

impl FromStr for San {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("*.").unwrap_or(text);
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self::Ip(address.to_canonical())),
            Err(_) if is_dns_name(name) => Ok(Self::Dns(text.to_lowercase())),
            Err(_) => Err(format!(
                "{text:?} is neither an IP address nor a DNS name; give one name an item, with no scheme or port"
            )),
        }
    }
}

impl fmt::Display for San {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// A host with an optional port. An IPv6 address keeps its spelling, as it does in kubeadm's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: Option<u16>,
}

impl Endpoint {
    pub fn new(host: impl ToString, port: u16) -> Self {
        Self { host: host.to_string(), port: Some(port) }
    }

    pub fn or_port(&self, port: u16) -> Self {
        Self::new(&self.host, self.port.unwrap_or(port))
    }

    pub fn url(&self) -> String {
        format!("https://{self}")
    }

    pub fn san(&self) -> San {
        self.host.parse().map_or_else(|_| San::Dns(self.host.clone()), San::Ip)
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = || format!("{text:?} is not HOST or HOST:PORT, with no scheme and an IPv6 address in brackets");
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<Ipv6Addr>().is_err() && !text.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(refuse)?))
            }
            _ => (text, None),
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        match bracketed.or(port.is_none().then_some(host)).filter(|host| host.parse::<Ipv6Addr>().is_ok()) {
            Some(address) => Ok(Self { host: address.to_owned(), port }),
            None if is_dns_name(host) => Ok(Self { host: host.to_lowercase(), port }),
            None => Err(refuse()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

/// One subnet, or one of each family. The first is the primary.
#[derive(Clone, Debug)]
pub struct Subnets {
    nets: Vec<IpNet>,
    spelling: String,
}

impl Subnets {
    pub fn iter(&self) -> impl Iterator<Item = IpNet> + Clone {
        self.nets.iter().map(IpNet::trunc)
    }

    /// The address with this index in the primary subnet.
    pub fn address(&self, index: u8) -> IpAddr {
        match self.nets[0].network() {
            IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits().wrapping_add(index.into())).into(),
            IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits().wrapping_add(index.into())).into(),
        }
    }
}

impl PartialEq for Subnets {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl FromStr for Subnets {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split(',').map(str::trim).collect();
        let parse = |part: &&str| {
            part.parse().map_err(|_| format!("{part:?} is not a subnet with a mask, such as 10.96.0.0/12"))
        };
        let nets: Vec<IpNet> = parts.iter().map(parse).collect::<Result<_, _>>()?;
        match nets[..] {
            [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => {
                Ok(Self { nets, spelling: parts.join(",") })
            }
            _ => Err("give one subnet, or one IPv4 and one IPv6 subnet".to_owned()),
        }
    }
}

impl fmt::Display for Subnets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelling)
    }
}

text_field!(San, Endpoint, Subnets);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_without_a_port_takes_the_given_one() {
        let rows = [
            ("API.example.com", "api.example.com:7443"),
            ("192.0.2.1:443", "192.0.2.1:443"),
            ("2001:db8::1", "[2001:db8::1]:7443"),
            ("[2001:db8::1]", "[2001:db8::1]:7443"),
            ("[2001:DB8:0::1]:1", "[2001:DB8:0::1]:1"),
        ];
        for (typed, full) in rows {
            assert_eq!(typed.parse::<Endpoint>().unwrap().or_port(7443).to_string(), full);
        }
    }

    #[test]
    fn other_endpoints_are_refused() {
        for typed in ["", ":6443", "https://a:6443", "a:0", "a:65536", "a:", "a b", "[a]:1", "a/b", "*.a"] {
            assert!(typed.parse::<Endpoint>().unwrap_err().contains("HOST:PORT"), "{typed}");
        }
    }

    #[test]
    fn addresses_are_counted_from_the_start_of_the_primary_subnet() {
        let subnets: Subnets = "10.100.0.7/12, 2001:db8::/112".parse().unwrap();
        assert_eq!(subnets.address(10).to_string(), "10.96.0.10");
        assert_eq!(subnets.to_string(), "10.100.0.7/12,2001:db8::/112");
        assert!("10.0.0.0/8,11.0.0.0/8".parse::<Subnets>().unwrap_err().contains("one IPv4 and one IPv6"));
    }
}
