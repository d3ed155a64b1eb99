//! What a certificate should say, and whether one still says it.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::{Authority, Certificate, Key};
use crate::config::{KeyAlgorithm, San};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Server,
    Client,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub common_name: String,
    pub organizations: BTreeSet<String>,
    pub sans: BTreeSet<San>,
    pub purposes: BTreeSet<Purpose>,
}

fn list<'a>(items: impl Iterator<Item = &'a San>) -> Option<String> {
    Some(items.map(San::to_string).collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
}

impl Profile {
    pub fn client(name: &str, groups: &[&str]) -> Self {
        let organizations = groups.iter().map(|group| (*group).to_owned()).collect();
        Self { common_name: name.to_owned(), organizations, sans: BTreeSet::new(), purposes: [Purpose::Client].into() }
    }

    fn subject(&self) -> String {
        let organizations: String = self.organizations.iter().map(|name| format!("O={name},")).collect();
        format!("{organizations}CN={}", self.common_name)
    }

    /// Accepts a certificate and key that can stay, and says why of any other.
    ///
    /// What an external CA signed cannot be reissued here, so it only has to work: it may have more names,
    /// and its key may be of any kind. A certificate that only serves may be called anything.
    pub fn judge(
        &self,
        chain: &[Certificate],
        key: &Key,
        authority: &Authority,
        algorithm: KeyAlgorithm,
        now: Timestamp,
    ) -> Result<(), String> {
        let certificate = chain.first().ok_or("it holds no certificate")?;
        let (actual, strict) = (certificate.profile(), authority.can_sign());
        let names_a_user = self.purposes == [Purpose::Client].into();
        let fault = |is_there: bool, text: &dyn Fn() -> String| is_there.then(text);
        let faults = [
            fault(!certificate.belongs_to(key), &|| "its key does not match".to_owned()),
            fault(!authority.trusts(chain), &|| "it is not signed by this cluster's CA".to_owned()),
            certificate.out_of_date(now),
            fault(
                (names_a_user || (strict && self.purposes.contains(&Purpose::Client)))
                    && actual.subject() != self.subject(),
                &|| format!("it is for {}, not {}", actual.subject(), self.subject()),
            ),
            fault(!actual.purposes.is_superset(&self.purposes), &|| "it lacks a key usage".to_owned()),
            list(self.sans.difference(&actual.sans))
                .map(|names| format!("SAN {names} {}", if strict { "added" } else { "missing" })),
            list(actual.sans.difference(&self.sans)).filter(|_| strict).map(|names| format!("SAN {names} removed")),
            fault(strict && key.algorithm() != Some(algorithm), &|| format!("its key is not {algorithm}")),
        ];
        let faults: Vec<_> = faults.into_iter().flatten().collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}
